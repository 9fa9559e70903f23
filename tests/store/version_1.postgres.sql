-- A version 1 store holding the records of samples.py. Never regenerate it: it stands for stores already in use.
CREATE TABLE public.onward_answered (
    session text NOT NULL,
    mark text NOT NULL
);
CREATE TABLE public.onward_checkpoints (
    number bigint NOT NULL,
    session text NOT NULL,
    id text NOT NULL,
    length integer NOT NULL,
    link text NOT NULL,
    budget bigint NOT NULL,
    created double precision NOT NULL,
    has_handoff integer NOT NULL,
    data text NOT NULL
);
ALTER TABLE public.onward_checkpoints ALTER COLUMN number ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.onward_checkpoints_number_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE public.onward_events (
    number bigint NOT NULL,
    session text NOT NULL,
    kind text NOT NULL,
    data text NOT NULL
);
ALTER TABLE public.onward_events ALTER COLUMN number ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.onward_events_number_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE public.onward_limits (
    subject text NOT NULL,
    expires double precision NOT NULL,
    data text NOT NULL
);
CREATE TABLE public.onward_memories (
    number bigint NOT NULL,
    session text NOT NULL,
    shelf text NOT NULL,
    conversation text NOT NULL,
    text text NOT NULL,
    terms text NOT NULL,
    lexemes tsvector GENERATED ALWAYS AS (array_to_tsvector(string_to_array(terms, ' '::text))) STORED
);
ALTER TABLE public.onward_memories ALTER COLUMN number ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.onward_memories_number_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE public.onward_meta (
    name text NOT NULL,
    value text NOT NULL
);
CREATE TABLE public.onward_schema (
    version integer NOT NULL
);
CREATE TABLE public.onward_sessions (
    session text NOT NULL,
    scope text NOT NULL,
    name text NOT NULL,
    revision text DEFAULT ''::text NOT NULL,
    created double precision NOT NULL,
    updated double precision NOT NULL,
    calls integer DEFAULT 0 NOT NULL,
    baselines text,
    suppression text,
    supplied text,
    compact text
);
CREATE TABLE public.onward_summaries (
    number bigint NOT NULL,
    session text NOT NULL,
    data text NOT NULL
);
ALTER TABLE public.onward_summaries ALTER COLUMN number ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.onward_summaries_number_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
INSERT INTO public.onward_answered VALUES ('799e34cccee02649ad0fc142', 'mark');
INSERT INTO public.onward_checkpoints OVERRIDING SYSTEM VALUE VALUES (1, '799e34cccee02649ad0fc142', 'c0ffee', 9, '000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f', 1099511627776, 1798179564.0491946, 1, '{"id":"c0ffee","length":9,"link":"AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8=","budget":1099511627776,"fold":5,"handoff":{"sections":[{"name":"request","text":"Port the parser.","tokens":4},{"name":"summary","text":"nul \u0000, half a pair \ud83d, \u4e2d\u6587, \ud83d\ude42, ''quotes'' ? $1 \\","tokens":20}],"images":[[0,1]],"weight":[24,20,1,90],"summarised":6,"makeshift":true},"edits":{"7":{"parts":{"0":"nul \u0000, half a pair \ud83d, \u4e2d\u6587, \ud83d\ude42, ''quotes'' ? $1 \\","2":null},"appended":"recalled","saved":[300,200,1,1200]}},"actions":["prune","compact"],"trigger":"context_error","tokens_before":9000,"tokens_after":2000}');
INSERT INTO public.onward_events OVERRIDING SYSTEM VALUE VALUES (1, '799e34cccee02649ad0fc142', 'call', '{"kind":"call","at":1790000000.5,"model":"nul \u0000, half a pair \ud83d, \u4e2d\u6587, \ud83d\ude42, ''quotes'' ? $1 \\","dialect":"chat","action":"compact","trigger":"threshold","checkpoint":"c0ffee","outcome":"ok","status":200}');
INSERT INTO public.onward_events OVERRIDING SYSTEM VALUE VALUES (2, '799e34cccee02649ad0fc142', 'summary', '{"kind":"summary","at":1790000001.5,"outcome":"ok","summary_characters":70,"attempts":1,"seconds":1.25}');
INSERT INTO public.onward_limits VALUES ('subject', 4000000000.25, '{"total":8192,"input":6000,"size":1048576,"expires":4000000000.25}');
INSERT INTO public.onward_memories OVERRIDING SYSTEM VALUE VALUES (1, '799e34cccee02649ad0fc142', 'dea879d3df7002ffdc9834ab0f0ebdc2', 'conversation', '"1. The parser uses a packrat cache."', 'parser packrat cach', DEFAULT);
INSERT INTO public.onward_memories OVERRIDING SYSTEM VALUE VALUES (2, '799e34cccee02649ad0fc142', 'dea879d3df7002ffdc9834ab0f0ebdc2', 'conversation', '"2. \u6570\u636e\u5e93\u8fc1\u79fb\u5931\u8d25\u4e86"', '数据 据库 库迁 迁移 移失 失败', DEFAULT);
INSERT INTO public.onward_memories OVERRIDING SYSTEM VALUE VALUES (3, '799e34cccee02649ad0fc142', 'dea879d3df7002ffdc9834ab0f0ebdc2', 'conversation', '"3. nul \u0000, half a pair \ud83d, \u4e2d\u6587, \ud83d\ude42, ''quotes'' ? $1 \\"', 'nul half pair 中文 quot', DEFAULT);
INSERT INTO public.onward_meta VALUES ('salt', '000102030405060708090a0b0c0d0e0f');
INSERT INTO public.onward_schema VALUES (1);
INSERT INTO public.onward_sessions VALUES ('799e34cccee02649ad0fc142', 'scope', 'first', '9179362ddbc5ebd9', 1798179564.0532212, 1798179564.0822573, 3, '[{"model":"model","checkpoint":"c0ffee","length":9,"link":"AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8=","local":2000,"reported":2100,"plain":1900,"budget":12000,"at":1790000000.123456}]', '{"reason":"quota","failures":2,"until":20,"model":"model","credential":"hash","length":9,"link":"AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8="}', '"nul \u0000, half a pair \ud83d, \u4e2d\u6587, \ud83d\ude42, ''quotes'' ? $1 \\"', '"the parser"');
INSERT INTO public.onward_summaries OVERRIDING SYSTEM VALUE VALUES (1, '799e34cccee02649ad0fc142', '{"length":6,"link":"AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8=","text":"1. The parser uses a packrat cache.\n2. \u6570\u636e\u5e93\u8fc1\u79fb\u5931\u8d25\u4e86\n3. nul \u0000, half a pair \ud83d, \u4e2d\u6587, \ud83d\ude42, ''quotes'' ? $1 \\"}');
SELECT pg_catalog.setval('public.onward_checkpoints_number_seq', 1, true);
SELECT pg_catalog.setval('public.onward_events_number_seq', 2, true);
SELECT pg_catalog.setval('public.onward_memories_number_seq', 3, true);
SELECT pg_catalog.setval('public.onward_summaries_number_seq', 1, true);
ALTER TABLE ONLY public.onward_answered
    ADD CONSTRAINT onward_answered_pkey PRIMARY KEY (session, mark);
ALTER TABLE ONLY public.onward_checkpoints
    ADD CONSTRAINT onward_checkpoints_pkey PRIMARY KEY (number);
ALTER TABLE ONLY public.onward_checkpoints
    ADD CONSTRAINT onward_checkpoints_session_id_key UNIQUE (session, id);
ALTER TABLE ONLY public.onward_events
    ADD CONSTRAINT onward_events_pkey PRIMARY KEY (number);
ALTER TABLE ONLY public.onward_limits
    ADD CONSTRAINT onward_limits_pkey PRIMARY KEY (subject);
ALTER TABLE ONLY public.onward_memories
    ADD CONSTRAINT onward_memories_pkey PRIMARY KEY (number);
ALTER TABLE ONLY public.onward_meta
    ADD CONSTRAINT onward_meta_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.onward_schema
    ADD CONSTRAINT onward_schema_pkey PRIMARY KEY (version);
ALTER TABLE ONLY public.onward_sessions
    ADD CONSTRAINT onward_sessions_pkey PRIMARY KEY (session);
ALTER TABLE ONLY public.onward_summaries
    ADD CONSTRAINT onward_summaries_pkey PRIMARY KEY (number);
CREATE INDEX onward_events_session ON public.onward_events USING btree (session, number);
CREATE INDEX onward_memories_lexemes ON public.onward_memories USING gin (lexemes);
CREATE INDEX onward_memories_session ON public.onward_memories USING btree (session);
CREATE INDEX onward_memories_shelf ON public.onward_memories USING btree (shelf);
CREATE INDEX onward_sessions_name ON public.onward_sessions USING btree (name);
CREATE INDEX onward_sessions_updated ON public.onward_sessions USING btree (updated);
CREATE INDEX onward_summaries_session ON public.onward_summaries USING btree (session, number);
ALTER TABLE ONLY public.onward_answered
    ADD CONSTRAINT onward_answered_session_fkey FOREIGN KEY (session) REFERENCES public.onward_sessions(session) ON DELETE CASCADE;
ALTER TABLE ONLY public.onward_checkpoints
    ADD CONSTRAINT onward_checkpoints_session_fkey FOREIGN KEY (session) REFERENCES public.onward_sessions(session) ON DELETE CASCADE;
ALTER TABLE ONLY public.onward_events
    ADD CONSTRAINT onward_events_session_fkey FOREIGN KEY (session) REFERENCES public.onward_sessions(session) ON DELETE CASCADE;
ALTER TABLE ONLY public.onward_memories
    ADD CONSTRAINT onward_memories_session_fkey FOREIGN KEY (session) REFERENCES public.onward_sessions(session) ON DELETE CASCADE;
ALTER TABLE ONLY public.onward_summaries
    ADD CONSTRAINT onward_summaries_session_fkey FOREIGN KEY (session) REFERENCES public.onward_sessions(session) ON DELETE CASCADE;
