CREATE TABLE stored_receivers (
    receiver VARCHAR NOT NULL,  -- its kind, numbered from the second on
    kind VARCHAR NOT NULL,
    target VARCHAR NOT NULL,
    fingerprint VARCHAR NOT NULL  -- a slow, salted digest, since a URL may hold a password
);

-- The run of each stream that last caught up with a topic
CREATE TABLE stored_live_runs (
    stream_id INTEGER NOT NULL,
    run INTEGER NOT NULL,
    since DOUBLE NOT NULL  -- alerts up to this event time are history
);

CREATE TABLE stored_deliveries (
    receiver VARCHAR NOT NULL,
    position BIGINT NOT NULL,  -- in the receiver's queue
    run INTEGER NOT NULL,
    number BIGINT NOT NULL,
    delivery_id VARCHAR NOT NULL,
    status VARCHAR NOT NULL,
    delayed BOOLEAN NOT NULL,
    attempts INTEGER NOT NULL DEFAULT 0,
    problem VARCHAR,
    queued_at TIMESTAMP NOT NULL,
    delivered_at TIMESTAMP
);
