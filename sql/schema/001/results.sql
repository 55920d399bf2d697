CREATE TABLE stored_runs (
    run INTEGER NOT NULL,
    stream_id INTEGER NOT NULL,
    model VARCHAR NOT NULL,
    settings VARCHAR NOT NULL,
    version VARCHAR NOT NULL,
    command VARCHAR NOT NULL DEFAULT 'watch',
    width DOUBLE,  -- if a monitor chose it from the start of its stream
    half_life DOUBLE,  -- likewise
    -- The rest is null for a monitor, whose results grow with the log.
    saved_at TIMESTAMP,
    log_events BIGINT,  -- how many events the stream held
    actors_stamp UUID  -- see stored_actors
);

CREATE TABLE stored_estimates (
    run INTEGER NOT NULL,
    window_index BIGINT NOT NULL,
    "begin" DOUBLE NOT NULL,
    "end" DOUBLE NOT NULL,
    events BIGINT NOT NULL,
    status VARCHAR NOT NULL,
    effect VARCHAR NOT NULL,
    term INTEGER NOT NULL,
    estimate DOUBLE,
    se DOUBLE,
    loglik DOUBLE,
    provisional BOOLEAN NOT NULL DEFAULT false,
    series VARCHAR NOT NULL DEFAULT 'windows',
    "group" VARCHAR,
    centre DOUBLE,
    log_bf DOUBLE
);

CREATE TABLE stored_tests (
    run INTEGER NOT NULL,
    window_index BIGINT NOT NULL,
    "begin" DOUBLE NOT NULL,
    "end" DOUBLE NOT NULL,
    k INTEGER NOT NULL,
    status VARCHAR NOT NULL,
    effect VARCHAR NOT NULL,
    term INTEGER,
    log_bf DOUBLE,
    provisional BOOLEAN NOT NULL DEFAULT false
);

CREATE TABLE stored_statistics (
    run INTEGER NOT NULL,
    time DOUBLE NOT NULL,
    sender VARCHAR NOT NULL,
    receiver VARCHAR,
    effect VARCHAR NOT NULL,
    term INTEGER NOT NULL,
    value DOUBLE
);
