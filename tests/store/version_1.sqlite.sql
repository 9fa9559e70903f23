-- A version 1 store holding the records of samples.py. Never regenerate it: it stands for stores already in use.
PRAGMA journal_mode = WAL;
PRAGMA application_id = 1330534212;
PRAGMA user_version = 1;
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
INSERT INTO onward_meta VALUES ('salt', '000102030405060708090a0b0c0d0e0f');
INSERT INTO onward_sessions VALUES ('799e34cccee02649ad0fc142', 'scope', 'first', '35b040e1f39a5510', 1.79817956213005208966e+09, 1.79817956214994096753e+09, 3, '[{"model":"model","checkpoint":"c0ffee","length":9,"link":"AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8=","local":2000,"reported":2100,"plain":1900,"budget":12000,"at":1790000000.123456}]', '{"reason":"quota","failures":2,"until":20,"model":"model","credential":"hash","length":9,"link":"AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8="}', '"nul \u0000, half a pair \ud83d, \u4e2d\u6587, \ud83d\ude42, ''quotes'' ? $1 \\"', '"the parser"');
INSERT INTO onward_checkpoints VALUES (1, '799e34cccee02649ad0fc142', 'c0ffee', 9, '000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f', 1099511627776, 1.79817956212941789631e+09, 1, '{"id":"c0ffee","length":9,"link":"AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8=","budget":1099511627776,"fold":5,"handoff":{"sections":[{"name":"request","text":"Port the parser.","tokens":4},{"name":"summary","text":"nul \u0000, half a pair \ud83d, \u4e2d\u6587, \ud83d\ude42, ''quotes'' ? $1 \\","tokens":20}],"images":[[0,1]],"weight":[24,20,1,90],"summarised":6,"makeshift":true},"edits":{"7":{"parts":{"0":"nul \u0000, half a pair \ud83d, \u4e2d\u6587, \ud83d\ude42, ''quotes'' ? $1 \\","2":null},"appended":"recalled","saved":[300,200,1,1200]}},"actions":["prune","compact"],"trigger":"context_error","tokens_before":9000,"tokens_after":2000}');
INSERT INTO onward_summaries VALUES (1, '799e34cccee02649ad0fc142', '{"length":6,"link":"AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8=","text":"1. The parser uses a packrat cache.\n2. \u6570\u636e\u5e93\u8fc1\u79fb\u5931\u8d25\u4e86\n3. nul \u0000, half a pair \ud83d, \u4e2d\u6587, \ud83d\ude42, ''quotes'' ? $1 \\"}');
INSERT INTO onward_answered VALUES ('799e34cccee02649ad0fc142', 'mark');
INSERT INTO onward_events VALUES (1, '799e34cccee02649ad0fc142', 'call', '{"kind":"call","at":1790000000.5,"model":"nul \u0000, half a pair \ud83d, \u4e2d\u6587, \ud83d\ude42, ''quotes'' ? $1 \\","dialect":"chat","action":"compact","trigger":"threshold","checkpoint":"c0ffee","outcome":"ok","status":200}');
INSERT INTO onward_events VALUES (2, '799e34cccee02649ad0fc142', 'summary', '{"kind":"summary","at":1790000001.5,"outcome":"ok","summary_characters":70,"attempts":1,"seconds":1.25}');
INSERT INTO onward_limits VALUES ('subject', 4000000000.25, '{"total":8192,"input":6000,"size":1048576,"expires":4000000000.25}');
INSERT INTO onward_memories VALUES (1, '799e34cccee02649ad0fc142', 'dea879d3df7002ffdc9834ab0f0ebdc2', 'conversation', '"1. The parser uses a packrat cache."', 'parser packrat cach');
INSERT INTO onward_memories VALUES (2, '799e34cccee02649ad0fc142', 'dea879d3df7002ffdc9834ab0f0ebdc2', 'conversation', '"2. \u6570\u636e\u5e93\u8fc1\u79fb\u5931\u8d25\u4e86"', '数据 据库 库迁 迁移 移失 失败');
INSERT INTO onward_memories VALUES (3, '799e34cccee02649ad0fc142', 'dea879d3df7002ffdc9834ab0f0ebdc2', 'conversation', '"3. nul \u0000, half a pair \ud83d, \u4e2d\u6587, \ud83d\ude42, ''quotes'' ? $1 \\"', 'nul half pair 中文 quot');
