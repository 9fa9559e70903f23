ALTER TABLE onward_sessions ADD COLUMN carried TEXT;

CREATE TABLE onward_conversations (
    session TEXT NOT NULL REFERENCES onward_sessions ON DELETE CASCADE,
    id TEXT NOT NULL,
    role TEXT NOT NULL,
    agent TEXT NOT NULL,
    task TEXT,
    created DOUBLE PRECISION NOT NULL,
    updated DOUBLE PRECISION NOT NULL,
    calls INTEGER NOT NULL,
    failures INTEGER NOT NULL,
    tokens BIGINT NOT NULL,
    last_call TEXT,
    PRIMARY KEY (session, id)
);

CREATE TABLE onward_unfinished (
    session TEXT NOT NULL REFERENCES onward_sessions ON DELETE CASCADE,
    began DOUBLE PRECISION NOT NULL,
    data TEXT NOT NULL,
    PRIMARY KEY (session, began)
);

CREATE TABLE onward_forgotten (session TEXT PRIMARY KEY, forgotten DOUBLE PRECISION NOT NULL);
