-- The user's own words to a worker, which are never framed as a peer's.
ALTER TABLE messages ADD COLUMN is_prompt INTEGER NOT NULL DEFAULT 0;

-- What each worker has last put to the user, until the user answers.
CREATE TABLE questions (
    asker   TEXT PRIMARY KEY COLLATE NOCASE,
    message INTEGER NOT NULL REFERENCES messages ON DELETE CASCADE,
    turn    INTEGER,          -- the one that it was sent in
    is_open INTEGER NOT NULL  -- 0 for a remark, which becomes a question if that turn goes on to wait
);

-- Answers that were given to a running turn.
CREATE TABLE answers (
    message INTEGER PRIMARY KEY REFERENCES messages ON DELETE CASCADE,
    worker  TEXT NOT NULL COLLATE NOCASE,
    during  INTEGER NOT NULL,
    became  INTEGER  -- the turn that it started, if the first ended without it
);
CREATE INDEX answers_by_worker ON answers (worker, during);

-- Who has called a member of a thread since that member last posted there.
CREATE TABLE callers (
    thread TEXT NOT NULL,
    called TEXT NOT NULL COLLATE NOCASE,
    caller TEXT NOT NULL COLLATE NOCASE,
    PRIMARY KEY (thread, called, caller)
) WITHOUT ROWID;
ALTER TABLE deliveries ADD COLUMN answers_call INTEGER NOT NULL DEFAULT 0;  -- pushed as the answer to such a call

-- The name of a stopped worker, until a session or another worker takes it.
ALTER TABLE identities ADD COLUMN stopped INTEGER NOT NULL DEFAULT 0;
UPDATE identities SET stopped = 1 WHERE kind = 'agy' AND pid IS NULL AND NOT reserved AND EXISTS (
    SELECT 1 FROM workers w WHERE w.name = identities.name AND w.conversation IS identities.conversation
);
UPDATE deliveries SET door = 'not delivered: the worker was stopped'
WHERE door IS NULL AND recipient IN (SELECT name FROM identities WHERE stopped);
DELETE FROM members WHERE name IN (SELECT name FROM identities WHERE stopped);

-- With these, no question about a mailbox reads its backlog.
ALTER TABLE deliveries ADD COLUMN later INTEGER NOT NULL DEFAULT 0;
UPDATE deliveries SET later = 1 WHERE message IN (SELECT id FROM messages WHERE priority = 'later');
CREATE INDEX unread_in_turn ON deliveries (recipient, message) WHERE door IS NULL AND NOT later;
CREATE INDEX unread_by_due ON deliveries (recipient, max(show_at, wake_at)) WHERE door IS NULL AND wake_at IS NOT NULL;
CREATE INDEX unread_urgent ON deliveries (recipient) WHERE door IS NULL AND urgent;
CREATE INDEX deliveries_by_message ON deliveries (message);

CREATE TABLE backlogs (
    recipient TEXT PRIMARY KEY COLLATE NOCASE,
    unread    INTEGER NOT NULL
) WITHOUT ROWID;
INSERT INTO backlogs SELECT recipient, count(*) FROM deliveries WHERE door IS NULL GROUP BY recipient;

CREATE TRIGGER backlog_after_insert AFTER INSERT ON deliveries WHEN new.door IS NULL BEGIN
    INSERT INTO backlogs VALUES (new.recipient, 1) ON CONFLICT (recipient) DO UPDATE SET unread = unread + 1;
END;
CREATE TRIGGER backlog_after_update AFTER UPDATE OF door, recipient ON deliveries BEGIN
    UPDATE backlogs SET unread = unread - 1 WHERE old.door IS NULL AND recipient = old.recipient;
    INSERT INTO backlogs SELECT new.recipient, 1 WHERE new.door IS NULL
    ON CONFLICT (recipient) DO UPDATE SET unread = unread + 1;
END;
CREATE TRIGGER backlog_after_delete AFTER DELETE ON deliveries WHEN old.door IS NULL BEGIN
    UPDATE backlogs SET unread = unread - 1 WHERE recipient = old.recipient;
END;
