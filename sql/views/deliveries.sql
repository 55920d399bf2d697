CREATE OR REPLACE VIEW deliveries AS SELECT
    d.receiver,
    r.target,
    d.position,
    d.run,
    s.name AS stream,
    d.number,
    a.id,
    a.state,
    d.delivery_id,
    d.status,
    d.delayed,
    d.attempts,
    d.problem,
    d.queued_at,
    d.delivered_at
FROM stored_deliveries d
JOIN stored_receivers r USING (receiver)
JOIN stored_alerts a USING (run, number)
JOIN stored_runs USING (run)
JOIN stored_streams s USING (stream_id);
COMMENT ON VIEW deliveries IS 'A row per alert and receiver';
COMMENT ON COLUMN deliveries.receiver IS 'The kind of receiver, numbered from the second on, as in webhook-2';
COMMENT ON COLUMN deliveries.target IS 'The host, topic or service that the receiver was last given';
COMMENT ON COLUMN deliveries.position IS 'The order in which the receiver gets its alerts';
COMMENT ON COLUMN deliveries.run IS 'With number, the row of the view alerts';
COMMENT ON COLUMN deliveries.stream IS 'The name of the stream';
COMMENT ON COLUMN deliveries.number IS 'With run, the row of the view alerts';
COMMENT ON COLUMN deliveries.id IS 'The incident';
COMMENT ON COLUMN deliveries.state IS 'The state of the alert: firing, updated or resolved';
COMMENT ON COLUMN deliveries.delivery_id IS 'The same on every attempt, so that a receiver can drop repeats';
COMMENT ON COLUMN deliveries.status IS 'pending, delivered, skipped if the incident is history to this receiver, or omitted if it would page a second time';
COMMENT ON COLUMN deliveries.delayed IS 'Whether an outage of the monitor or of the receiver has held it up';
COMMENT ON COLUMN deliveries.attempts IS 'How often sending was tried';
COMMENT ON COLUMN deliveries.problem IS 'Why the last failed attempt failed';
COMMENT ON COLUMN deliveries.queued_at IS 'When this row was made, in UTC';
COMMENT ON COLUMN deliveries.delivered_at IS 'When the receiver took the alert, in UTC';
