-- Every event that was applied to a task.
CREATE TABLE board_events (
    id       INTEGER PRIMARY KEY AUTOINCREMENT,
    board_id INTEGER NOT NULL REFERENCES boards ON DELETE CASCADE,
    task_id  TEXT NOT NULL COLLATE NOCASE,
    at       REAL NOT NULL,
    event    TEXT NOT NULL,
    details  JSON TEXT NOT NULL,
    position TEXT NOT NULL  -- where it left the task
);
CREATE INDEX board_events_by_task ON board_events (board_id, task_id);

-- What the verifiers saw, each time that they judged a commit for a task.
CREATE TABLE board_evidence (
    id        INTEGER PRIMARY KEY AUTOINCREMENT,
    board_id  INTEGER NOT NULL REFERENCES boards ON DELETE CASCADE,
    task_id   TEXT NOT NULL COLLATE NOCASE,
    commit_id TEXT NOT NULL,
    at        REAL NOT NULL,
    evidence  JSON TEXT NOT NULL
);
CREATE INDEX board_evidence_by_task ON board_evidence (board_id, task_id);

-- A task used to be one flat record. Its warnings and its failed log become evidence.
INSERT INTO board_evidence (board_id, task_id, commit_id, at, evidence)
SELECT board_id, task_id, commit_id, at, json_group_array(json(item))
FROM (
    SELECT
        task.board_id,
        task.id AS task_id,
        coalesce(json_extract(record, '$.commit'), json_extract(record, '$.work'), '') AS commit_id,
        coalesce(json_extract(record, '$.ended_at'), json_extract(record, '$.started_at'), 0) AS at,
        CASE field.column1
            WHEN '$.log' THEN json_object(
                'kind', 'command', 'summary', 'a command failed', 'is_failure', json('true'), 'log', entry.value
            )
            ELSE json_object('kind', field.column2, 'summary', entry.value, 'is_warning', json('true'))
        END AS item
    FROM
        board_tasks AS task,
        (VALUES ('$.flags', 'test edits'), ('$.flakes', 'flake'), ('$.log', '')) AS field,
        json_each(CASE WHEN json_valid(task.record) THEN task.record ELSE '{}' END, field.column1) AS entry
    WHERE entry.value IS NOT NULL
)
GROUP BY board_id, task_id;

-- Its flags become a step, or a request to the merge queue. These two are put aside in the record first.
UPDATE board_tasks SET record = json_set(
    record,
    '$.step', json(CASE
        WHEN json_extract(record, '$.outgoing') IS NOT NULL THEN json_set(json_extract(record, '$.outgoing'), '$.is', 'prompting')
        WHEN json_extract(record, '$.turn') THEN json_object('is', 'writing', 'turn', json_extract(record, '$.turn'))
        WHEN json_extract(record, '$.review') THEN json_object(
            'is', 'reviewing',
            'turn', json_extract(record, '$.review'),
            'was_reminded', json(json_type(record, '$.reminded'))
        )
        WHEN json_extract(record, '$.approved') THEN '{"is": "collecting", "is_approved": true}'
        WHEN json_extract(record, '$.written') THEN '{"is": "collecting"}'
        ELSE '{"is": "preparing"}'
    END),
    '$.request', json(CASE
        WHEN json_extract(record, '$.reverting') THEN '{"is": "revert"}'
        WHEN json_extract(record, '$.approved') OR json_extract(record, '$.spec.manual')
            THEN '{"is": "change", "is_approved": true}'
        ELSE '{"is": "change", "is_reviewed": true}'  -- Any review came before the queue.
    END)
)
WHERE json_valid(record);

-- The record left out whatever had its default, and `json_patch` leaves out whatever is null. A flag's `json_type` is
-- the word true. Each state reads only its own fields, so all are offered to it.
UPDATE board_tasks SET record = json_patch('{}', json_object(
    'spec', json_extract(record, '$.spec'),
    'state', json_object(
        'is', coalesce(json_extract(record, '$.state'), 'waiting'),
        'step', json_extract(record, '$.step'),
        'reason', coalesce(json_extract(record, '$.reason'), ''),
        'cause', json_extract(record, '$.cause'),
        'is_warming', json(json_type(record, '$.warming')),
        'request', json_extract(record, '$.request'),
        'queued_at', coalesce(json_extract(record, '$.queued_at'), 0),
        'passed_commit', json_extract(record, '$.candidate')
    ),
    'removed', json(json_type(record, '$.removed')),
    'started_at', json_extract(record, '$.started_at'),
    'ended_at', json_extract(record, '$.ended_at'),
    'attempts', json_object(
        'made', json_extract(record, '$.attempts'),
        'before_retry', json_extract(record, '$.forgiven'),
        'is_open', json(json_type(record, '$.mid_attempt')),
        'interrupted_turns', json_extract(record, '$.setbacks')
    ),
    'workers', json_object(
        'author', json_remove(json_extract(record, '$.author'), '$.terms'),  -- It hashed the wording of the old brief.
        'reviewer', json_extract(record, '$.reviewer'),
        'launches', json_extract(record, '$.hires'),
        'past_tokens', json_extract(record, '$.tokens')
    ),
    'briefing', json_object(
        'prompted_text_hash', json_extract(record, '$.told'),
        'conversation', json_extract(record, '$.conversation'),
        'message', json_extract(record, '$.message'),
        'was_cut_short', json(json_type(record, '$.cut_short'))
    ),
    'folder', json_object(
        'host', json_extract(record, '$.host'),
        'path', json_extract(record, '$.worktree'),
        'needs_merge', json(json_type(record, '$.behind')),
        'has_unfetched_work', json(json_type(record, '$.abroad')),
        'byproducts', json_extract(record, '$.byproducts')
    ),
    'cleanup', json_object(
        'needs_interrupt', json(json_type(record, '$.pausing')),
        'needs_removal', json(json_type(record, '$.untidy')),
        'workspaces_to_close', json_extract(record, '$.left'),
        'why_kept', json_extract(record, '$.kept'),
        'kept_elsewhere', json_extract(record, '$.remarks')
    ),
    'report', json_extract(record, '$.report'),
    'description', json_extract(record, '$.report'),
    'work', json_extract(record, '$.work'),
    'commits', json(CASE WHEN json_type(record, '$.commit') = 'text' THEN json_array(json_extract(record, '$.commit')) END)
))
WHERE json_valid(record);
