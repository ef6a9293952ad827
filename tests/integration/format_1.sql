-- A store of format 1, as a killed host left it. Every later release must open it: never edit it.
PRAGMA application_id = 1096241201;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE messages (
        session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
        handle INTEGER NOT NULL,
        turn INTEGER,
        follows INTEGER NOT NULL,                  -- the turn that it stands after in the history
        kind TEXT NOT NULL,
        final INTEGER NOT NULL,
        part INTEGER NOT NULL,                     -- from 1; a batch's handles are consecutive
        parts INTEGER NOT NULL,
        key TEXT NOT NULL,
        status TEXT,                               -- NULL until it first settles
        recalled INTEGER NOT NULL DEFAULT 0,
        route TEXT,
        platform_id TEXT,
        settled_at REAL,
        text TEXT NOT NULL,
        PRIMARY KEY (session, handle)
    );
INSERT INTO "messages" VALUES(1,1,1,1,'reply',0,1,1,'d0b2af82-24f4-4086-b258-f0c5d8ca07fd','sent',0,'room','p1',1.79823224652310371396e+09,'echo: héllo 😀');
INSERT INTO "messages" VALUES(1,2,NULL,2,'host',0,1,1,'4f8d891e-9b1e-4a1a-83fd-4f00941e633f','failed',0,'room',NULL,1.7982322465871634483e+09,'muted');
INSERT INTO "messages" VALUES(2,1,3,3,'reply',0,1,1,'8475d8ab-c903-46dc-b467-121a89376377','sent',0,'closed','p2',1.79823224670835638046e+09,'echo: bye');
INSERT INTO "messages" VALUES(3,1,NULL,0,'host',0,1,1,'a5f76dd8-1e85-49e4-8c0f-70cb3a55e148','sent',0,'open','p3',1.79823224674670600889e+09,'welcome');
INSERT INTO "messages" VALUES(3,2,4,4,'reply',0,1,1,'a71a9070-432c-49b2-b17b-e9aaf6be5122',NULL,0,NULL,NULL,NULL,'echo: one');
CREATE TABLE notices (
        number INTEGER PRIMARY KEY AUTOINCREMENT,
        session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
        handle INTEGER NOT NULL,
        read_by INTEGER,                           -- the last turn whose prompt carried it
        UNIQUE (session, handle)
    );
INSERT INTO "notices" VALUES(1,1,2,NULL);
CREATE TABLE outbox (
        number INTEGER PRIMARY KEY AUTOINCREMENT,
        session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
        handle INTEGER,
        turn INTEGER,
        route TEXT,                                -- fixed when its session is closed
        offered INTEGER NOT NULL DEFAULT 0,
        tries INTEGER NOT NULL DEFAULT 0
    );
INSERT INTO "outbox" VALUES(8,3,2,NULL,NULL,1,0);
INSERT INTO "outbox" VALUES(9,3,NULL,4,NULL,0,0);
CREATE TABLE sessions (
        number INTEGER PRIMARY KEY AUTOINCREMENT,  -- names its lock file, as an id is no path
        id TEXT NOT NULL UNIQUE,
        agent TEXT NOT NULL,
        cwd TEXT NOT NULL,
        route TEXT NOT NULL,
        options TEXT NOT NULL,                     -- JSON
        pane TEXT,                                 -- of an adopted terminal
        closed INTEGER NOT NULL DEFAULT 0,
        generation INTEGER NOT NULL DEFAULT 0,
        live INTEGER NOT NULL DEFAULT 0,           -- a worker may have left something unread
        bookmark TEXT,                             -- JSON: the conversation and its cursor
        context_lost INTEGER NOT NULL DEFAULT 0,   -- still to be told to a turn
        retirement TEXT,                           -- JSON: the last one
        last_handle INTEGER NOT NULL DEFAULT 0,
        closed_turn INTEGER NOT NULL DEFAULT 0,    -- these two are the last of the conversations
        closed_handle INTEGER NOT NULL DEFAULT 0,  -- before this one, where its history begins
        last_active REAL NOT NULL
    );
INSERT INTO "sessions" VALUES(1,'ended','demo','/','room','{"model": "small"}',NULL,0,1,0,'{"driver": "demo", "conversation": "1a0e7ed8-85c0-472c-bfd6-a4bee2a4e19f", "pattern": "/gone/transcripts/demo/projects/*/1a0e7ed8-85c0-472c-bfd6-a4bee2a4e19f.jsonl", "path": "/gone/transcripts/demo/projects/demo/1a0e7ed8-85c0-472c-bfd6-a4bee2a4e19f.jsonl", "offset": 783, "check": 698383731}',0,'{"reason": "shutdown", "generation": 1, "barrier_confirmed": true, "exit": "clean", "seconds": 0.01140720000012152}',2,0,0,1.79823224656091928486e+09);
INSERT INTO "sessions" VALUES(2,'closed','demo','/','closed','null',NULL,1,1,0,NULL,0,'{"reason": "close", "generation": 1, "barrier_confirmed": true, "exit": "clean", "seconds": 0.00916731899997103}',1,0,0,1.7982322466949672699e+09);
INSERT INTO "sessions" VALUES(3,'open','demo','/','open','null',NULL,0,1,1,'{"driver": "demo", "conversation": "f49d2e26-25e0-4ca5-ad8d-213b5e4ac118", "pattern": "/gone/transcripts/demo/projects/*/f49d2e26-25e0-4ca5-ad8d-213b5e4ac118.jsonl", "path": "/gone/transcripts/demo/projects/demo/f49d2e26-25e0-4ca5-ad8d-213b5e4ac118.jsonl", "offset": 407, "check": 940191329}',0,NULL,2,0,0,1.79823224828685283667e+09);
CREATE TABLE whereabouts (transcripts TEXT NOT NULL);
INSERT INTO "whereabouts" VALUES('"/gone/transcripts"');
CREATE TABLE transcripts (
        session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
        pattern TEXT NOT NULL,                     -- JSON, as a path need not be UTF-8
        PRIMARY KEY (session, pattern)
    ) WITHOUT ROWID;
INSERT INTO "transcripts" VALUES(1,'"/gone/transcripts/demo/projects/*/1a0e7ed8-85c0-472c-bfd6-a4bee2a4e19f.jsonl"');
INSERT INTO "transcripts" VALUES(2,'"/gone/transcripts/demo/projects/*/aba2e27a-e98c-4a55-9087-88b01f202f75.jsonl"');
INSERT INTO "transcripts" VALUES(3,'"/gone/transcripts/demo/projects/*/f49d2e26-25e0-4ca5-ad8d-213b5e4ac118.jsonl"');
CREATE TABLE turns (
        number INTEGER PRIMARY KEY AUTOINCREMENT,
        session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
        id TEXT NOT NULL,
        key TEXT NOT NULL,                         -- what the CLI's transcript calls the prompt
        proactive INTEGER NOT NULL,
        submitted_at REAL NOT NULL,
        dispatched_at REAL,
        outcome TEXT,                              -- NULL while it is open
        context_lost INTEGER NOT NULL DEFAULT 0,
        error TEXT,                                -- JSON
        usage TEXT,                                -- JSON
        metadata TEXT NOT NULL,                    -- JSON
        prompt TEXT,                               -- NULL if nobody asked
        text TEXT NOT NULL DEFAULT '',
        UNIQUE (session, id)
    );
INSERT INTO "turns" VALUES(1,1,'replied','832632a5-e7d5-4eb5-ab57-1629b7b7a3db',0,1.79823224607403969765e+09,1.79823224648652839653e+09,'replied',0,NULL,'{"input_tokens": 10, "output_tokens": 5, "cached_tokens": 0, "cost_usd": null}','{"to": 7}','héllo 😀','echo: héllo 😀');
INSERT INTO "turns" VALUES(2,1,'limited','725a9685-492a-4aed-b026-2311049d6465',0,1.79823224653895783419e+09,1.79823224654211735731e+09,'limited',0,'["rate_limit", "API Error: 429 demo error", null]','{"input_tokens": 10, "output_tokens": 5, "cached_tokens": 0, "cost_usd": null}','null','{{status:429}}','');
INSERT INTO "turns" VALUES(3,2,'last','f4431a45-a8df-47a9-929e-4296ed0984ce',0,1.79823224659203028674e+09,1.79823224667962765698e+09,'replied',0,NULL,'{"input_tokens": 10, "output_tokens": 5, "cached_tokens": 0, "cost_usd": null}','null','bye','echo: bye');
INSERT INTO "turns" VALUES(4,3,'unsent','9faf0834-bd02-4d53-bd62-014575eba2b3',0,1.79823224755322480204e+09,1.79823224817612528801e+09,'replied',0,NULL,'{"input_tokens": 10, "output_tokens": 5, "cached_tokens": 0, "cost_usd": null}','null','one','echo: one');
INSERT INTO "turns" VALUES(5,3,'running','6d08e782-b75c-4438-87ec-028a1bc09a66',0,1.79823224823975276942e+09,1.79823224827154517181e+09,NULL,0,NULL,NULL,'null','{{tool:x}}','');
INSERT INTO "turns" VALUES(6,3,'queued','e30c94e0-3048-49cb-a6f3-ac566e42c1c2',0,1.79823224828698062897e+09,NULL,NULL,0,NULL,NULL,'null','three','');
CREATE INDEX live_sessions ON sessions (number) WHERE live;
CREATE INDEX turns_in_order ON turns (session, number);
CREATE INDEX open_turns ON turns (session, number) WHERE outcome IS NULL;
CREATE INDEX messages_in_history ON messages (session, follows, handle);
CREATE INDEX messages_of_turn ON messages (turn, handle);
CREATE INDEX outbox_in_order ON outbox (session, number);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('sessions',3);
INSERT INTO "sqlite_sequence" VALUES('turns',6);
INSERT INTO "sqlite_sequence" VALUES('outbox',9);
INSERT INTO "sqlite_sequence" VALUES('notices',1);
COMMIT;
