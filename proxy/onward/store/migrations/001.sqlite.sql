CREATE TABLE onward_meta (name TEXT PRIMARY KEY, value TEXT NOT NULL);

CREATE TABLE onward_sessions (
    session TEXT PRIMARY KEY,
    scope TEXT NOT NULL,
    name TEXT NOT NULL,
    revision TEXT NOT NULL DEFAULT '',
    created REAL NOT NULL,
    updated REAL NOT NULL,
    calls INTEGER NOT NULL DEFAULT 0,
    baselines TEXT,
    suppression TEXT,
    supplied TEXT,
    compact TEXT
);
CREATE INDEX onward_sessions_updated ON onward_sessions (updated);
CREATE INDEX onward_sessions_name ON onward_sessions (name);

CREATE TABLE onward_checkpoints (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    session TEXT NOT NULL REFERENCES onward_sessions ON DELETE CASCADE,
    id TEXT NOT NULL,
    length INTEGER NOT NULL,
    link TEXT NOT NULL,
    budget INTEGER NOT NULL,
    created REAL NOT NULL,
    has_handoff INTEGER NOT NULL,
    data TEXT NOT NULL,
    UNIQUE (session, id)
);

CREATE TABLE onward_summaries (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    session TEXT NOT NULL REFERENCES onward_sessions ON DELETE CASCADE,
    data TEXT NOT NULL
);
CREATE INDEX onward_summaries_session ON onward_summaries (session, number);

CREATE TABLE onward_answered (
    session TEXT NOT NULL REFERENCES onward_sessions ON DELETE CASCADE,
    mark TEXT NOT NULL,
    PRIMARY KEY (session, mark)
) WITHOUT ROWID;

CREATE TABLE onward_events (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    session TEXT NOT NULL REFERENCES onward_sessions ON DELETE CASCADE,
    kind TEXT NOT NULL,
    data TEXT NOT NULL
);
CREATE INDEX onward_events_session ON onward_events (session, number);

CREATE TABLE onward_limits (subject TEXT PRIMARY KEY, expires REAL NOT NULL, data TEXT NOT NULL);

CREATE TABLE onward_memories (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    session TEXT NOT NULL REFERENCES onward_sessions ON DELETE CASCADE,
    shelf TEXT NOT NULL,
    conversation TEXT NOT NULL,
    text TEXT NOT NULL,
    terms TEXT NOT NULL
);
CREATE INDEX onward_memories_session ON onward_memories (session);
CREATE VIRTUAL TABLE onward_memory_index USING fts5 (shelf, terms, content=onward_memories, content_rowid=number);
CREATE TRIGGER onward_memory_added AFTER INSERT ON onward_memories BEGIN
    INSERT INTO onward_memory_index (rowid, shelf, terms) VALUES (new.number, new.shelf, new.terms);
END;
CREATE TRIGGER onward_memory_removed AFTER DELETE ON onward_memories BEGIN
    INSERT INTO onward_memory_index (onward_memory_index, rowid, shelf, terms)
    VALUES ('delete', old.number, old.shelf, old.terms);
END;
