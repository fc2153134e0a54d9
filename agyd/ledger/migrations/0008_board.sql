CREATE TABLE boards (
    id     INTEGER PRIMARY KEY AUTOINCREMENT,
    record JSON TEXT NOT NULL,
    plan   JSON TEXT NOT NULL  -- as it was last run, so that no edit to its file changes the checks
);

CREATE TABLE board_tasks (
    board_id INTEGER NOT NULL REFERENCES boards ON DELETE CASCADE,
    id       TEXT NOT NULL COLLATE NOCASE,
    record   JSON TEXT NOT NULL,
    PRIMARY KEY (board_id, id)
);
