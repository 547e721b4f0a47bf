ALTER TABLE landings ADD COLUMN is_undone INTEGER NOT NULL DEFAULT 0;
UPDATE landings SET is_undone = state = 'undone';
ALTER TABLE landings DROP COLUMN state;
ALTER TABLE landings ADD COLUMN commit_id TEXT;
ALTER TABLE landings ADD COLUMN branch TEXT;

-- The latest runs of checks. `identity` is the command and its folder; `setting` is what its sandbox was given.
CREATE TABLE check_runs (
    id       INTEGER PRIMARY KEY,
    root     TEXT NOT NULL,
    identity TEXT NOT NULL,
    tree     TEXT NOT NULL,
    setting  TEXT NOT NULL,
    at_ms    INTEGER NOT NULL,
    state    TEXT NOT NULL,
    -- Absent for a run on another tree than the one being judged.
    millis   INTEGER,
    result   TEXT NOT NULL
);
CREATE INDEX check_runs_by_check ON check_runs (root, identity, id);

CREATE TABLE marks (
    task  INTEGER NOT NULL REFERENCES tasks,
    path  TEXT NOT NULL,
    marks TEXT NOT NULL,
    PRIMARY KEY (task, path)
);

CREATE TABLE comments (
    id     INTEGER PRIMARY KEY AUTOINCREMENT,
    task   INTEGER NOT NULL REFERENCES tasks,
    record TEXT NOT NULL
);
CREATE INDEX comments_by_task ON comments (task);

-- A task's change when each message that began a turn reached the agent. NULL stands for the task's first snapshot.
CREATE TABLE turns (
    item INTEGER PRIMARY KEY REFERENCES items ON DELETE CASCADE,
    task INTEGER NOT NULL REFERENCES tasks,
    base TEXT,
    head TEXT
);
CREATE INDEX turns_by_task ON turns (task);
