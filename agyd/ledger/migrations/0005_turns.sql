ALTER TABLE workers ADD COLUMN agent TEXT NOT NULL DEFAULT 'agy';      -- the one that it runs on now
ALTER TABLE workers ADD COLUMN reported_model TEXT;
ALTER TABLE workers ADD COLUMN context INTEGER NOT NULL DEFAULT 0;     -- the size of its latest model call
ALTER TABLE workers ADD COLUMN opening TEXT;                           -- goes before the conversation's first prompt
ALTER TABLE workers ADD COLUMN unproven INTEGER NOT NULL DEFAULT 0;    -- the model has said nothing in it yet
ALTER TABLE workers ADD COLUMN errors JSON TEXT;                       -- the conversation's latest; NULL if unknown
ALTER TABLE workers ADD COLUMN held_by INTEGER;                        -- the failed turn that holds its queue
ALTER TABLE workers ADD COLUMN cwd_inode TEXT;                         -- of the folder that its process started in

-- A turn that changes conversation has several legs, each with one prompt.
ALTER TABLE turns ADD COLUMN leg INTEGER NOT NULL DEFAULT 0;
ALTER TABLE turns ADD COLUMN phase TEXT NOT NULL DEFAULT 'work';
ALTER TABLE turns ADD COLUMN begun INTEGER NOT NULL DEFAULT 0;         -- an earlier leg did some of the work
ALTER TABLE turns ADD COLUMN wrapping_up INTEGER NOT NULL DEFAULT 0;   -- this leg was told to end early
ALTER TABLE turns ADD COLUMN note TEXT NOT NULL DEFAULT '';            -- for the next conversation
ALTER TABLE turns ADD COLUMN mark INTEGER;                             -- where this leg begins in the transcript
ALTER TABLE turns ADD COLUMN begins_conversation INTEGER NOT NULL DEFAULT 0;
ALTER TABLE turns ADD COLUMN agent TEXT NOT NULL DEFAULT 'agy';
ALTER TABLE turns ADD COLUMN conversation_id TEXT;
UPDATE turns SET conversation_id = (SELECT conversation FROM workers WHERE id = worker_id) WHERE started_at;

CREATE TABLE moves (
    id              INTEGER PRIMARY KEY,
    worker_id       INTEGER NOT NULL REFERENCES workers ON DELETE CASCADE,
    turn            INTEGER,
    at              REAL NOT NULL,
    kind            TEXT NOT NULL,
    from_agent      TEXT NOT NULL,
    to_agent        TEXT NOT NULL,
    conversation_id TEXT,
    command         TEXT
);
CREATE INDEX moves_by_worker ON moves (worker_id, turn);

-- Worktrees that no live worker has: one that a launch is making, or one that `stop` has kept.
CREATE TABLE loose_worktrees (
    folder   TEXT PRIMARY KEY,  -- its worker's
    worker   TEXT NOT NULL,
    worktree JSON TEXT NOT NULL,
    kept     INTEGER NOT NULL
);
INSERT OR IGNORE INTO loose_worktrees
SELECT folder, name, json_extract(setup, '$.worktree'), 1 FROM workers
WHERE state = 'stopped' AND parting_note LIKE 'Kept%' AND json_valid(setup);

ALTER TABLE workers ADD COLUMN discard INTEGER NOT NULL DEFAULT 0;     -- `stop --discard`
CREATE INDEX workers_by_any_name ON workers (name);
