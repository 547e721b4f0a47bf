CREATE TABLE schedules (
    id     INTEGER PRIMARY KEY AUTOINCREMENT,
    root   TEXT NOT NULL,
    due_ms INTEGER,
    record TEXT NOT NULL
);

-- The backlog, and each piece of work that began without the user.
CREATE TABLE chores (
    id    INTEGER PRIMARY KEY AUTOINCREMENT,
    root  TEXT NOT NULL,
    kind  TEXT NOT NULL,
    key   TEXT NOT NULL,
    text  TEXT NOT NULL,
    state TEXT NOT NULL,
    task  INTEGER REFERENCES tasks,
    fault TEXT,
    UNIQUE (root, kind, key)
);
CREATE INDEX chores_by_task ON chores (task);

ALTER TABLE calls ADD COLUMN is_idle INTEGER NOT NULL DEFAULT 0;
CREATE INDEX idle_calls ON calls (started_ms) WHERE is_idle;
