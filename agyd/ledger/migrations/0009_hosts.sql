-- The hub's other members, as last heard.
CREATE TABLE hosts (
    name        TEXT PRIMARY KEY,
    epoch       BLOB NOT NULL,  -- random, so that it can tell this ledger's numbers from an earlier one's
    last_number INTEGER NOT NULL DEFAULT 0
) WITHOUT ROWID;

-- What has been accepted for another host, until that host says that it has stored it.
CREATE TABLE outbox (
    host   TEXT NOT NULL REFERENCES hosts ON DELETE CASCADE,
    number INTEGER NOT NULL,
    item   BLOB NOT NULL,
    PRIMARY KEY (host, number)
);

-- The last that has been taken from each other host's outbox.
CREATE TABLE cursors (
    host   TEXT NOT NULL,
    epoch  BLOB NOT NULL,
    number INTEGER NOT NULL,
    PRIMARY KEY (host, epoch)
) WITHOUT ROWID;

-- Messages that have gone to another host, or have come from one. Both hosts know each by the same key.
CREATE TABLE crossings (
    message INTEGER PRIMARY KEY REFERENCES messages ON DELETE CASCADE,
    host    TEXT NOT NULL,
    key     BLOB NOT NULL,
    is_ours INTEGER NOT NULL,
    fate    BLOB,                       -- of ours: what that host last said of it
    is_news INTEGER NOT NULL DEFAULT 0  -- of theirs: it has been handed over since that host was last told
);
CREATE UNIQUE INDEX crossings_by_key ON crossings (host, key);
CREATE INDEX crossings_with_news ON crossings (message) WHERE is_news;

CREATE TRIGGER news_after_delivery AFTER UPDATE OF door ON deliveries BEGIN
    UPDATE crossings SET is_news = 1 WHERE message = new.message AND NOT is_ours;
END;
