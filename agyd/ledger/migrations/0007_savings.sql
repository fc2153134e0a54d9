-- What each decision saved or cost, and what the rules that only observe would have.
-- saved_bytes is kept out of every later request, or added to them if it is negative.
-- spared_requests is negative for a request that the decision caused. Each is priced at request_bytes.
ALTER TABLE decisions RENAME COLUMN denial_bytes TO request_bytes;
ALTER TABLE decisions ADD COLUMN spared_requests INTEGER NOT NULL DEFAULT 0;
ALTER TABLE decisions ADD COLUMN would TEXT NOT NULL DEFAULT '';
ALTER TABLE decisions ADD COLUMN would_save_bytes INTEGER NOT NULL DEFAULT 0;
ALTER TABLE decisions ADD COLUMN would_spare_requests INTEGER NOT NULL DEFAULT 0;
UPDATE decisions SET spared_requests = -1 WHERE request_bytes > 0;
CREATE INDEX decisions_that_stopped_a_call ON decisions (id) WHERE decision IN ('hold', 'deny', 'ask');
