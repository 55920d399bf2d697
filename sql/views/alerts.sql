CREATE OR REPLACE VIEW alerts AS SELECT
    run,
    name AS stream,
    number,
    id,
    state,
    effect,
    term,
    direction,
    before,
    after,
    log_bf,
    time,
    CASE WHEN dated THEN make_timestamp((time * 1e6)::BIGINT) END AS time_at,
    event,
    onset_time,
    CASE WHEN dated THEN make_timestamp((onset_time * 1e6)::BIGINT) END AS onset_at,
    onset_event,
    message,
    observed,
    expected,
    actors,
    dyads
FROM stored_alerts JOIN stored_runs USING (run) JOIN stored_streams USING (stream_id);
COMMENT ON VIEW alerts IS 'A row per start, update or end of an incident';
COMMENT ON COLUMN alerts.run IS 'The run that made this row; see the view runs';
COMMENT ON COLUMN alerts.stream IS 'The name of the stream';
COMMENT ON COLUMN alerts.id IS 'The incident; the same on all its rows';
COMMENT ON COLUMN alerts.state IS 'firing once per id, then updated or resolved';
COMMENT ON COLUMN alerts.effect IS 'The term as the formula spells it, or baseline';
COMMENT ON COLUMN alerts.term IS 'The position of the term in the formula, from 1; 0 is the baseline';
COMMENT ON COLUMN alerts.direction IS 'up or down';
COMMENT ON COLUMN alerts.before IS 'The estimate before the onset';
COMMENT ON COLUMN alerts.after IS 'The estimate after it';
COMMENT ON COLUMN alerts.log_bf IS 'The log Bayes factor of the change: negative favours it';
COMMENT ON COLUMN alerts.time IS 'When this row was raised';
COMMENT ON COLUMN alerts.time_at IS 'time in UTC, where the stream has dates';
COMMENT ON COLUMN alerts.event IS 'The number of events by then';
COMMENT ON COLUMN alerts.onset_time IS 'About when the change began';
COMMENT ON COLUMN alerts.onset_at IS 'onset_time in UTC, where the stream has dates';
COMMENT ON COLUMN alerts.onset_event IS 'The first event from then on, counted in time order from 1';
COMMENT ON COLUMN alerts.message IS 'The alert as a sentence';
COMMENT ON COLUMN alerts.number IS 'The number of this row within its run, from 0';
COMMENT ON COLUMN alerts.observed IS 'The size that the message gives: a share of events, a mean or a number of events';
COMMENT ON COLUMN alerts.expected IS 'What that size would have been without a change';
COMMENT ON COLUMN alerts.actors IS 'Those who contribute most, as sender or receiver, each with its share of the change';
COMMENT ON COLUMN alerts.dyads IS 'The pairs that contribute most, each with its share of the change';
