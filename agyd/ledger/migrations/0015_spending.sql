-- `cost_usd` is NULL if any of the cost is unknown, as it is for all that earlier releases ran.
-- `known_cost_usd` is the part that had a price.
ALTER TABLE turns ADD COLUMN cost_usd REAL;
ALTER TABLE turns ADD COLUMN known_cost_usd REAL NOT NULL DEFAULT 0;
UPDATE turns SET cost_usd = 0 WHERE ended_at IS NULL AND tokens = 0;

-- From here on, `workers.budget` may also be an amount of money, such as '$20'.
ALTER TABLE workers ADD COLUMN cost_usd REAL;
ALTER TABLE workers ADD COLUMN known_cost_usd REAL NOT NULL DEFAULT 0;
ALTER TABLE workers ADD COLUMN reported_cost_usd REAL;  -- the agent's running total at the last result, where known
UPDATE workers SET cost_usd = 0, reported_cost_usd = iif(agy_total = 0, 0, NULL) WHERE tokens = 0;

CREATE TABLE model_calls (
    turn              INTEGER NOT NULL REFERENCES turns ON DELETE CASCADE,
    leg               INTEGER NOT NULL,
    number            INTEGER NOT NULL,
    model             TEXT,
    input             INTEGER NOT NULL,  -- the four counts do not overlap
    cached_input      INTEGER NOT NULL,
    cache_write       INTEGER NOT NULL,
    output            INTEGER NOT NULL,
    reported_cost_usd REAL,              -- the agent's own figure for this call
    cost_usd          REAL,
    PRIMARY KEY (turn, leg, number)
);

-- What each agent that has answered a prompt has ever reported. One that reports neither can have no budget.
CREATE TABLE reporting (
    agent  TEXT PRIMARY KEY,
    tokens INTEGER NOT NULL,
    money  INTEGER NOT NULL
);
INSERT INTO reporting SELECT agent, 1, 1 FROM turns WHERE tokens > 0 GROUP BY agent;

-- The latest figures for each period over which a subscription limits usage.
CREATE TABLE quota_windows (
    agent     TEXT NOT NULL,
    models    TEXT NOT NULL,  -- named as in `quota_holds`
    name      TEXT NOT NULL,
    used      REAL NOT NULL,  -- as a fraction
    resets_at REAL NOT NULL,
    seen_at   REAL NOT NULL,
    released  INTEGER NOT NULL DEFAULT 0,  -- the user has let turns go on in it, whatever their reserve
    PRIMARY KEY (agent, models, name)
);

-- A board's counts of tokens become spends, whose cost is unknown.
UPDATE board_tasks SET record = json_set(
    json_remove(record, '$.workers.past_tokens'),
    '$.workers.past', json_object('tokens', json_extract(record, '$.workers.past_tokens'), 'unpriced', 1)
) WHERE iif(json_valid(record), json_extract(record, '$.workers.past_tokens') > 0, 0);
UPDATE board_tasks SET record = json_set(
    json_remove(record, '$.workers.author.tokens'),
    '$.workers.author.spent', json_object('tokens', json_extract(record, '$.workers.author.tokens'), 'unpriced', 1)
) WHERE iif(json_valid(record), json_extract(record, '$.workers.author.tokens') > 0, 0);
