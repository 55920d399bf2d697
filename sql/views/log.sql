-- Views may use only what DuckDB 1.0 has. A function such as if() is stored by name, and older clients lack it.

CREATE OR REPLACE VIEW events AS SELECT
    name AS stream,
    time,
    CASE WHEN dated THEN make_timestamp((time * 1e6)::BIGINT) END AS time_at,
    sender,
    receiver,
    weight,
    type,
    message_id,
    late,
    excluded
FROM stored_events JOIN stored_streams USING (stream_id);
COMMENT ON VIEW events IS 'A row per event';
COMMENT ON COLUMN events.stream IS 'The name of the stream';
COMMENT ON COLUMN events.time IS 'The time as a number; for dates, seconds since 1970';
COMMENT ON COLUMN events.time_at IS 'time in UTC, where the stream has dates';
COMMENT ON COLUMN events.sender IS 'Who acted';
COMMENT ON COLUMN events.receiver IS 'Who was addressed';
COMMENT ON COLUMN events.weight IS 'How much the event counts in statistics; null counts as 1';
COMMENT ON COLUMN events.type IS 'The kind of event, if any';
COMMENT ON COLUMN events.message_id IS 'The id that the producer gave the message, if any';
COMMENT ON COLUMN events.late IS 'Whether it came after its time had been monitored. Monitors leave it out; batch analyses use it';
COMMENT ON COLUMN events.excluded IS 'Why the last monitor left it out, lateness aside: self-event, outside the risk set, or lacks an attribute';

CREATE OR REPLACE VIEW actors AS
WITH in_events AS (
    SELECT stream_id, sender AS actor, CASE WHEN network = 'two-mode' THEN 1 ELSE 0 END AS mode
    FROM stored_events JOIN stored_streams USING (stream_id)
    UNION
    SELECT stream_id, receiver, CASE WHEN network = 'two-mode' THEN 2 ELSE 0 END
    FROM stored_events JOIN stored_streams USING (stream_id)
)
SELECT
    name AS stream,
    actor,
    nullif(mode, 0) AS mode,
    CASE WHEN isfinite(since) THEN since END AS since,
    CASE WHEN isfinite(until) THEN until END AS until,
    CASE WHEN dated AND isfinite(since) THEN make_timestamp((since * 1e6)::BIGINT) END AS since_at,
    CASE WHEN dated AND isfinite(until) THEN make_timestamp((until * 1e6)::BIGINT) END AS until_at,
    attributes,
    stamp IS NOT NULL AS listed
FROM stored_actors FULL JOIN in_events USING (stream_id, actor, mode) JOIN stored_streams USING (stream_id);
COMMENT ON VIEW actors IS 'A row per actor, and another whenever its attributes change';
COMMENT ON COLUMN actors.stream IS 'The name of the stream';
COMMENT ON COLUMN actors.actor IS 'The id';
COMMENT ON COLUMN actors.mode IS 'In a two-mode network, 1 for a sender and 2 for a receiver';
COMMENT ON COLUMN actors.since IS 'From when this row holds; null for always';
COMMENT ON COLUMN actors.until IS 'From when it no longer holds; null while it does';
COMMENT ON COLUMN actors.since_at IS 'since in UTC, where the stream has dates';
COMMENT ON COLUMN actors.until_at IS 'until in UTC, where the stream has dates';
COMMENT ON COLUMN actors.attributes IS 'The other columns of the actor table, as text by name';
COMMENT ON COLUMN actors.listed IS 'Whether an actor table lists the actor. If not, only the events name it';

CREATE OR REPLACE VIEW rejected AS SELECT
    name AS stream,
    topic,
    partition_id,
    message_offset,
    reason,
    payload
FROM stored_rejected JOIN stored_feeds USING (feed_id) LEFT JOIN stored_streams USING (stream_id);
COMMENT ON VIEW rejected IS 'A row per message that held no event';
COMMENT ON COLUMN rejected.stream IS 'The name of the stream; null where a key picks the stream';
COMMENT ON COLUMN rejected.topic IS 'The Kafka topic';
COMMENT ON COLUMN rejected.partition_id IS 'The partition';
COMMENT ON COLUMN rejected.message_offset IS 'The offset of the message';
COMMENT ON COLUMN rejected.reason IS 'Why it holds no event';
COMMENT ON COLUMN rejected.payload IS 'Its first 1,000 bytes';
