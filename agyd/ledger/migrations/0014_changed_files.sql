-- How many more files the turn changed than `changed_files` lists.
ALTER TABLE turns ADD COLUMN changed_files_left_out INTEGER NOT NULL DEFAULT 0;
