ALTER TABLE onward_memories DROP COLUMN lexemes;
ALTER TABLE onward_memories DROP COLUMN terms;
