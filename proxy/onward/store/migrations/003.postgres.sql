ALTER TABLE onward_memories DROP COLUMN lexemes;
ALTER TABLE onward_memories DROP COLUMN terms;

-- An order to a session that no client named holds only for the history that the session had.
ALTER TABLE onward_sessions ADD COLUMN supplied_for TEXT;
ALTER TABLE onward_sessions ADD COLUMN compact_for TEXT;
UPDATE onward_sessions SET supplied_for = baselines WHERE supplied IS NOT NULL;
UPDATE onward_sessions SET compact_for = baselines WHERE compact IS NOT NULL;

-- Such sessions are named in another way from now on.
ALTER TABLE onward_sessions ADD COLUMN is_former INTEGER NOT NULL DEFAULT 0;
UPDATE onward_sessions SET is_former = 1;

ALTER TABLE onward_unfinished ADD COLUMN process TEXT NOT NULL DEFAULT '';
ALTER TABLE onward_unfinished ADD COLUMN heard DOUBLE PRECISION NOT NULL DEFAULT 0;

CREATE TABLE onward_words (
    number BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    session TEXT NOT NULL REFERENCES onward_sessions ON DELETE CASCADE,
    conversation TEXT NOT NULL,
    digest TEXT NOT NULL,
    text TEXT NOT NULL,
    UNIQUE (session, conversation, digest)
);

CREATE TABLE onward_messages (
    session TEXT NOT NULL REFERENCES onward_sessions ON DELETE CASCADE,
    digest TEXT NOT NULL,
    data TEXT NOT NULL,
    PRIMARY KEY (session, digest)
);

CREATE TABLE onward_links (
    session TEXT NOT NULL REFERENCES onward_sessions ON DELETE CASCADE,
    link TEXT NOT NULL,
    parent TEXT NOT NULL,
    digest TEXT NOT NULL,
    PRIMARY KEY (session, link)
);
