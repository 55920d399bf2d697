-- A feed is a topic that fills one stream, or a stream for each value of a key.
CREATE TABLE stored_feeds (
    feed_id INTEGER NOT NULL,
    topic VARCHAR NOT NULL,
    stream_id INTEGER,
    key VARCHAR,
    topic_id VARCHAR,  -- Kafka's own, which tells a topic from a later one of the same name
    dated BOOLEAN,
    watermark DOUBLE NOT NULL DEFAULT '-infinity',
    live_since DOUBLE,  -- the event time at which a monitor first caught up
    delay DOUBLE  -- seconds from an event's time to its arrival; null unless the topic runs in real time
);

CREATE TABLE stored_offsets (
    feed_id INTEGER NOT NULL,
    partition_id INTEGER NOT NULL,
    next_offset BIGINT NOT NULL,
    clock DOUBLE NOT NULL,  -- the partition's event time
    stride DOUBLE NOT NULL,  -- the clock's usual step
    leap DOUBLE NOT NULL,  -- a time far ahead of the clock
    votes INTEGER NOT NULL  -- the messages in a row that have been that far ahead
);

CREATE TABLE stored_rejected (
    feed_id INTEGER NOT NULL,
    partition_id INTEGER NOT NULL,
    message_offset BIGINT NOT NULL,
    reason VARCHAR NOT NULL,
    payload BLOB NOT NULL
);

-- What the batches that a program has fed settle about the spelling of later ones
CREATE TABLE stored_precedents (
    stream_id INTEGER,  -- null where a key makes the streams
    question VARCHAR NOT NULL,  -- 'day first', or a mark that may stand between receivers
    answer BOOLEAN NOT NULL
);
