-- Store format 1, which is fixed: a change goes in a new folder beside this one.
-- Users read the views; the stored_ tables are what the views are made of.
-- No table may have a key or an index: DuckDB 1.0 cannot open a file with one that a later version wrote.

CREATE TABLE remwatch_format (version INTEGER NOT NULL, store_id VARCHAR NOT NULL);
INSERT INTO remwatch_format VALUES (0, uuid());

CREATE TABLE stored_streams (
    stream_id INTEGER NOT NULL,
    name VARCHAR NOT NULL,
    network VARCHAR NOT NULL DEFAULT 'directed',  -- or undirected, or two-mode
    dated BOOLEAN,  -- whether times are seconds since 1970; null until the first event
    watermark DOUBLE NOT NULL DEFAULT '-infinity',  -- a monitor has used the events before it
    files_until DOUBLE NOT NULL DEFAULT '-infinity'  -- where the events from files end, strays aside
);

-- The log. Every result follows from it.
CREATE TABLE stored_events (
    stream_id INTEGER NOT NULL,
    time DOUBLE NOT NULL,
    sender VARCHAR NOT NULL,
    receiver VARCHAR NOT NULL,
    weight DOUBLE,
    type VARCHAR,
    message_id VARCHAR,
    position BIGINT NOT NULL,  -- the row in its file, or the offset in its partition
    late BOOLEAN NOT NULL,
    excluded VARCHAR,
    feed_id INTEGER  -- null for an event that only a file has brought
);

CREATE TABLE stored_actors (
    stream_id INTEGER NOT NULL,
    actor VARCHAR NOT NULL,
    mode INTEGER NOT NULL,  -- 1 or 2 in a two-mode network, else 0
    since DOUBLE NOT NULL,
    until DOUBLE NOT NULL,
    attributes MAP(VARCHAR, VARCHAR) NOT NULL,
    stamp UUID NOT NULL DEFAULT uuid()  -- a changed table is written anew, so its lowest stamp tells it from the last
);
-- A row of no stream: DuckDB 1.0 cannot read a column of maps or lists that are all empty.
INSERT INTO stored_actors (stream_id, actor, mode, since, until, attributes) VALUES (0, '', 0, 0, 0, MAP {'': ''});

-- Digests of the files that were loaded, each with its settings, so that an unchanged one is not read again
CREATE TABLE stored_files (digest VARCHAR NOT NULL);
