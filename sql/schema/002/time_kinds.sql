-- How many of a feed's first messages have each kind of time. See `TimeKindVote`.
CREATE TABLE stored_time_kind_votes (
    feed_id INTEGER NOT NULL,
    datetime_count BIGINT NOT NULL,
    number_count BIGINT NOT NULL,
    previous_majority BIGINT NOT NULL
);
