-- A message in Claude Code's queue stays unread until that session's transcript shows it.
ALTER TABLE deliveries ADD COLUMN written_to TEXT;                    -- which session has it meanwhile
ALTER TABLE deliveries ADD COLUMN losses INTEGER NOT NULL DEFAULT 0;  -- how often it has gone missing there
CREATE INDEX written ON deliveries (message) WHERE written_to IS NOT NULL;

-- It tells a host from a later machine that is given the same name. Empty until the hub has said it.
ALTER TABLE hosts ADD COLUMN machine_id BLOB NOT NULL DEFAULT x'';
