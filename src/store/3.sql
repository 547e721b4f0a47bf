-- What a workstation had on screen. It stays if the process ends without the user having quit.
CREATE TABLE desks (
    process INTEGER PRIMARY KEY,
    root    TEXT NOT NULL,
    at_ms   INTEGER NOT NULL,
    record  TEXT NOT NULL
);

CREATE TABLE images (
    digest TEXT PRIMARY KEY,
    base64 TEXT NOT NULL
);
