CREATE OR REPLACE VIEW runs AS
WITH logs AS (
    SELECT stream_id, count(*) AS held FROM stored_events
    WHERE stream_id IN (SELECT stream_id FROM stored_runs WHERE command != 'watch')  -- a monitor's log need not be read
    GROUP BY stream_id
), actor_tables AS (
    SELECT stream_id, min(stamp) AS stamp FROM stored_actors GROUP BY stream_id
)
SELECT
    run,
    name AS stream,
    command,
    model,
    settings,
    width,
    half_life,
    version,
    saved_at,
    log_events,
    command != 'watch' AND (log_events IS DISTINCT FROM held OR actors_stamp IS DISTINCT FROM stamp) AS outdated
FROM stored_runs JOIN stored_streams USING (stream_id)
LEFT JOIN logs USING (stream_id) LEFT JOIN actor_tables USING (stream_id);
COMMENT ON VIEW runs IS 'A row per stream, command, model and settings';
COMMENT ON COLUMN runs.run IS 'The number of the run';
COMMENT ON COLUMN runs.stream IS 'The name of the stream';
COMMENT ON COLUMN runs.command IS 'watch for a monitor; else fit, test, windows, analyze or stats';
COMMENT ON COLUMN runs.model IS 'The formula';
COMMENT ON COLUMN runs.settings IS 'Everything else that the results depend on, as JSON';
COMMENT ON COLUMN runs.width IS 'The width of the windows, where a monitor chose it; null until then';
COMMENT ON COLUMN runs.half_life IS 'The half-life of the memory, where a monitor chose it; null until then';
COMMENT ON COLUMN runs.version IS 'The version of remwatch that began the run';
COMMENT ON COLUMN runs.saved_at IS 'When a batch command saved its results, in UTC; null for a monitor';
COMMENT ON COLUMN runs.log_events IS 'How many events the stream held when a batch command read it; null for a monitor';
COMMENT ON COLUMN runs.outdated IS 'Whether the stream has gained events or another actor table since a batch command read it. Running the command again replaces its results';

CREATE OR REPLACE VIEW estimates AS SELECT
    run,
    stream,
    window_index,
    "begin",
    "end",
    CASE WHEN dated THEN make_timestamp(("begin" * 1e6)::BIGINT) END AS begin_at,
    CASE WHEN dated THEN make_timestamp(("end" * 1e6)::BIGINT) END AS end_at,
    events,
    status,
    effect,
    term,
    estimate,
    se,
    loglik,
    provisional,
    series,
    "group",
    centre,
    CASE WHEN dated THEN make_timestamp((centre * 1e6)::BIGINT) END AS centre_at,
    log_bf,
    outdated
FROM stored_estimates JOIN runs USING (run) JOIN stored_streams ON name = stream;
COMMENT ON VIEW estimates IS 'A row per window and effect. A fit of the whole period, or of a group, counts as a window';
COMMENT ON COLUMN estimates.run IS 'The run that made this row; see the view runs';
COMMENT ON COLUMN estimates.stream IS 'The name of the stream';
COMMENT ON COLUMN estimates.window_index IS 'The number of the window within its series, from 0';
COMMENT ON COLUMN estimates."begin" IS 'Where the window starts';
COMMENT ON COLUMN estimates."end" IS 'Where it ends; events at this time belong to later windows, if there are any';
COMMENT ON COLUMN estimates.begin_at IS 'begin in UTC, where the stream has dates';
COMMENT ON COLUMN estimates.end_at IS 'end in UTC, where the stream has dates';
COMMENT ON COLUMN estimates.events IS 'The events that the fit counts';
COMMENT ON COLUMN estimates.status IS 'ok, or why the window has no estimate';
COMMENT ON COLUMN estimates.effect IS 'The term as the formula spells it, or baseline';
COMMENT ON COLUMN estimates.term IS 'The position of the term in the formula, from 1; 0 is the baseline';
COMMENT ON COLUMN estimates.estimate IS 'The maximum likelihood estimate';
COMMENT ON COLUMN estimates.se IS 'Its standard error';
COMMENT ON COLUMN estimates.loglik IS 'The log-likelihood of the window';
COMMENT ON COLUMN estimates.provisional IS 'Whether the stream stopped inside the window. Such rows are replaced when the run resumes';
COMMENT ON COLUMN estimates.series IS 'Which of a run''s sets of estimates: whole period, groups, width W or data-driven from W; windows for a monitor';
COMMENT ON COLUMN estimates."group" IS 'In a fit by groups, the weekday, the hour or the period';
COMMENT ON COLUMN estimates.centre IS 'The time that a data-driven window was chosen for';
COMMENT ON COLUMN estimates.centre_at IS 'centre in UTC, where the stream has dates';
COMMENT ON COLUMN estimates.log_bf IS 'The log Bayes factor within a data-driven window: negative favours change';
COMMENT ON COLUMN estimates.outdated IS 'Whether the stream has gained events or another actor table since; see the view runs';

CREATE OR REPLACE VIEW tests AS SELECT
    run,
    stream,
    window_index,
    "begin",
    "end",
    CASE WHEN dated THEN make_timestamp(("begin" * 1e6)::BIGINT) END AS begin_at,
    CASE WHEN dated THEN make_timestamp(("end" * 1e6)::BIGINT) END AS end_at,
    k,
    status,
    effect,
    term,
    log_bf,
    provisional,
    outdated
FROM stored_tests JOIN runs USING (run) JOIN stored_streams ON name = stream;
COMMENT ON VIEW tests IS 'A row per change test and effect, and one for the joint test';
COMMENT ON COLUMN tests.run IS 'The run that made this row; see the view runs';
COMMENT ON COLUMN tests.stream IS 'The name of the stream';
COMMENT ON COLUMN tests.window_index IS 'The number of the last window tested; 0 for a test of the whole period';
COMMENT ON COLUMN tests."begin" IS 'Where the first window tested starts';
COMMENT ON COLUMN tests."end" IS 'Where the last one ends';
COMMENT ON COLUMN tests.begin_at IS 'begin in UTC, where the stream has dates';
COMMENT ON COLUMN tests.end_at IS 'end in UTC, where the stream has dates';
COMMENT ON COLUMN tests.k IS 'The number of windows, segments or groups tested';
COMMENT ON COLUMN tests.status IS 'ok, or why there is no Bayes factor';
COMMENT ON COLUMN tests.effect IS 'The term tested, or all for the joint test';
COMMENT ON COLUMN tests.term IS 'The position of the term in the formula, from 1; 0 is the baseline; null for the joint test';
COMMENT ON COLUMN tests.log_bf IS 'The log Bayes factor: positive favours constant effects, negative favours change';
COMMENT ON COLUMN tests.provisional IS 'Whether the stream stopped inside the window. Such rows are replaced when the run resumes';
COMMENT ON COLUMN tests.outdated IS 'Whether the stream has gained events or another actor table since; see the view runs';

CREATE OR REPLACE VIEW stats AS SELECT
    run,
    stream,
    time,
    CASE WHEN dated THEN make_timestamp((time * 1e6)::BIGINT) END AS time_at,
    sender,
    receiver,
    effect,
    term,
    value,
    outdated
FROM stored_statistics JOIN runs USING (run) JOIN stored_streams ON name = stream;
COMMENT ON VIEW stats IS 'A row per time, dyad and term, as saved by stats for one time';
COMMENT ON COLUMN stats.run IS 'The run that made this row; see the view runs';
COMMENT ON COLUMN stats.stream IS 'The name of the stream';
COMMENT ON COLUMN stats.time IS 'The statistic counts the events before this time';
COMMENT ON COLUMN stats.time_at IS 'time in UTC, where the stream has dates';
COMMENT ON COLUMN stats.sender IS 'The sender; without direction, the actor whose id sorts first';
COMMENT ON COLUMN stats.receiver IS 'The receiver; null under the rate likelihood, which compares senders';
COMMENT ON COLUMN stats.effect IS 'The term as the formula spells it';
COMMENT ON COLUMN stats.term IS 'The position of the term in the formula, from 1; offsets come last';
COMMENT ON COLUMN stats.value IS 'The statistic, with the term''s scaling and memory';
COMMENT ON COLUMN stats.outdated IS 'Whether the stream has gained events or another actor table since; see the view runs';
