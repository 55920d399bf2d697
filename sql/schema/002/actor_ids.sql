-- How a stream reads actor ids: 'auto' or 'exact'. Streams of format 1 hold ids as they were written.
ALTER TABLE stored_streams ADD COLUMN id_rule VARCHAR DEFAULT 'exact';
