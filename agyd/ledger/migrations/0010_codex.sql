-- Where Codex has been seen to lock its threads, since one may be resumed when no process is left to ask.
CREATE TABLE codex_folders (path BLOB PRIMARY KEY);
