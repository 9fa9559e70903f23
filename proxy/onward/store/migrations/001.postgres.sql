CREATE TABLE onward_schema (version INTEGER PRIMARY KEY);
INSERT INTO onward_schema VALUES (0);

CREATE TABLE onward_meta (name TEXT PRIMARY KEY, value TEXT NOT NULL);

CREATE TABLE onward_sessions (
    session TEXT PRIMARY KEY,
    scope TEXT NOT NULL,
    name TEXT NOT NULL,
    revision TEXT NOT NULL DEFAULT '',
    created DOUBLE PRECISION NOT NULL,
    updated DOUBLE PRECISION NOT NULL,
    calls INTEGER NOT NULL DEFAULT 0,
    baselines TEXT,
    suppression TEXT,
    supplied TEXT,
    compact TEXT
);
CREATE INDEX onward_sessions_updated ON onward_sessions (updated);
CREATE INDEX onward_sessions_name ON onward_sessions (name);

CREATE TABLE onward_checkpoints (
    number BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    session TEXT NOT NULL REFERENCES onward_sessions ON DELETE CASCADE,
    id TEXT NOT NULL,
    length INTEGER NOT NULL,
    link TEXT NOT NULL,
    budget BIGINT NOT NULL,
    created DOUBLE PRECISION NOT NULL,
    has_handoff INTEGER NOT NULL,
    data TEXT NOT NULL,
    UNIQUE (session, id)
);

CREATE TABLE onward_summaries (
    number BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    session TEXT NOT NULL REFERENCES onward_sessions ON DELETE CASCADE,
    data TEXT NOT NULL
);
CREATE INDEX onward_summaries_session ON onward_summaries (session, number);

CREATE TABLE onward_answered (
    session TEXT NOT NULL REFERENCES onward_sessions ON DELETE CASCADE,
    mark TEXT NOT NULL,
    PRIMARY KEY (session, mark)
);

CREATE TABLE onward_events (
    number BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    session TEXT NOT NULL REFERENCES onward_sessions ON DELETE CASCADE,
    kind TEXT NOT NULL,
    data TEXT NOT NULL
);
CREATE INDEX onward_events_session ON onward_events (session, number);

CREATE TABLE onward_limits (subject TEXT PRIMARY KEY, expires DOUBLE PRECISION NOT NULL, data TEXT NOT NULL);

CREATE TABLE onward_memories (
    number BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    session TEXT NOT NULL REFERENCES onward_sessions ON DELETE CASCADE,
    shelf TEXT NOT NULL,
    conversation TEXT NOT NULL,
    text TEXT NOT NULL,
    terms TEXT NOT NULL,
    lexemes TSVECTOR GENERATED ALWAYS AS (array_to_tsvector(string_to_array(terms, ' '))) STORED
);
CREATE INDEX onward_memories_session ON onward_memories (session);
CREATE INDEX onward_memories_shelf ON onward_memories (shelf);
CREATE INDEX onward_memories_lexemes ON onward_memories USING gin (lexemes);
