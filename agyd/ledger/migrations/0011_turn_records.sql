-- The size of the conversation's first model call, from which roll-over measures growth.
-- It is NULL until that call, and 0 for a conversation whose start is unknown.
ALTER TABLE workers ADD COLUMN first_context INTEGER DEFAULT 0;

-- When the turn started, on the monotonic clock, which neither steps nor runs while the machine sleeps.
ALTER TABLE turns ADD COLUMN started_monotonic REAL;

-- For a failed turn, the id of the newest turn at the time when a caller was first shown the failure.
ALTER TABLE turns ADD COLUMN reported_after INTEGER;
UPDATE turns SET reported_after = 0 WHERE state = 'failed';
