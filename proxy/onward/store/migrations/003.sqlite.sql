DROP TRIGGER onward_memory_added;
DROP TRIGGER onward_memory_removed;
DROP TABLE onward_memory_index;
ALTER TABLE onward_memories DROP COLUMN terms;
CREATE INDEX onward_memories_shelf ON onward_memories (shelf);
