-- The root task, the process that made the call, and the loop that pays for it.
ALTER TABLE calls ADD COLUMN tree INTEGER NOT NULL DEFAULT 0;
ALTER TABLE calls ADD COLUMN process INTEGER;
ALTER TABLE calls ADD COLUMN loop INTEGER;
ALTER TABLE calls ADD COLUMN reserved_input INTEGER NOT NULL DEFAULT 0;
ALTER TABLE calls ADD COLUMN reserved_output INTEGER NOT NULL DEFAULT 0;
-- The provider stated the cost.
ALTER TABLE calls ADD COLUMN is_billed INTEGER NOT NULL DEFAULT 0;
-- Its place in the chain of receipts, from when it ends.
ALTER TABLE calls ADD COLUMN receipt INTEGER;
ALTER TABLE calls ADD COLUMN hash TEXT;
ALTER TABLE calls ADD COLUMN mac TEXT;
WITH RECURSIVE trees(task, top) AS (
    SELECT id, id FROM tasks WHERE parent IS NULL UNION ALL SELECT id, top FROM tasks JOIN trees ON parent = task
) UPDATE calls SET tree = top FROM trees WHERE trees.task = calls.task;
DROP INDEX idle_calls;
CREATE INDEX calls_by_time ON calls (started_ms);
CREATE INDEX calls_by_loop ON calls (loop) WHERE loop NOT NULL;
CREATE INDEX calls_in_flight ON calls (process) WHERE outcome = 'sent';
CREATE UNIQUE INDEX calls_by_receipt ON calls (receipt) WHERE receipt NOT NULL;

-- A ceiling that the user raised when asked. It holds while the settings still say `configured`.
CREATE TABLE raises (
    purse      TEXT NOT NULL,
    measure    TEXT NOT NULL,
    configured INTEGER NOT NULL,
    raised     INTEGER NOT NULL,
    PRIMARY KEY (purse, measure)
) WITHOUT ROWID;

-- The loops that a file describes, with their terms as they were last read.
CREATE TABLE loops (
    id     INTEGER PRIMARY KEY AUTOINCREMENT,
    key    TEXT NOT NULL UNIQUE,
    record TEXT NOT NULL
);

CREATE TABLE issues (
    id      INTEGER PRIMARY KEY AUTOINCREMENT,
    loop    INTEGER NOT NULL,
    root    TEXT NOT NULL,
    request TEXT,
    state   TEXT NOT NULL,
    -- While it is running: the one that may write it.
    process INTEGER,
    record  TEXT NOT NULL,
    UNIQUE (loop, request)
);
CREATE INDEX issues_by_state ON issues (state, loop);

UPDATE tasks SET record = json_set(record, '$.options.ceilings', json_object('usd', record ->> '$.options.ceiling'))
    WHERE record ->> '$.options.ceiling' NOT NULL;
UPDATE schedules
    SET record = json_set(record, '$.assignment.options.ceilings', json_object('usd', record ->> '$.assignment.options.ceiling'))
    WHERE record ->> '$.assignment.options.ceiling' NOT NULL;
UPDATE tasks SET record = json_set(record, '$.state.failed.kind', 'agent') WHERE record ->> '$.state.failed.kind' = 'ceiling';

CREATE TABLE bookmarks (
    task INTEGER PRIMARY KEY REFERENCES tasks,
    name TEXT NOT NULL,
    note TEXT NOT NULL
);
CREATE INDEX bookmarks_by_name ON bookmarks (name);
