CREATE TABLE stored_alerts (
    run INTEGER NOT NULL,
    number BIGINT NOT NULL,  -- within the run, from 0
    id VARCHAR NOT NULL,
    state VARCHAR NOT NULL,
    effect VARCHAR NOT NULL,
    term INTEGER NOT NULL,
    direction VARCHAR NOT NULL,
    before DOUBLE,
    after DOUBLE,
    log_bf DOUBLE,
    time DOUBLE NOT NULL,
    event BIGINT NOT NULL,
    onset_time DOUBLE NOT NULL,
    onset_event BIGINT NOT NULL,
    message VARCHAR NOT NULL,
    observed DOUBLE,
    expected DOUBLE,
    actors STRUCT(actor VARCHAR, role VARCHAR, share DOUBLE)[] NOT NULL,
    dyads STRUCT(sender VARCHAR, receiver VARCHAR, share DOUBLE)[] NOT NULL,
    announced BOOLEAN NOT NULL DEFAULT false  -- printed, or handed to the calling program
);
-- A row of no run: DuckDB 1.0 cannot read a column of lists that are all empty.
INSERT INTO stored_alerts (run, number, id, state, effect, term, direction, time, event, onset_time, onset_event, message, actors, dyads, announced)
VALUES (0, 0, '', '', '', 0, '', 0, 0, 0, 0, '', [('', '', 0)], [('', '', 0)], true);
