-- The leader epoch of the message before next_offset, by which Kafka detects log truncation; null if it is unknown
ALTER TABLE stored_offsets ADD COLUMN leader_epoch INTEGER;

-- Where the next run rereads the partition, because all messages from there on were rejected; otherwise null
ALTER TABLE stored_offsets ADD COLUMN reread_offset BIGINT;
