"""The store's tables, as the steps that lead to each format version. A released step never changes.

Times are Unix seconds. `PRAGMA user_version` holds the number of steps taken.
"""

APPLICATION_ID = 0x41575031

MIGRATIONS = [
    """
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
    CREATE INDEX live_sessions ON sessions (number) WHERE live;

    -- Every conversation that a session has had, so that deleting it finds them all.
    CREATE TABLE transcripts (
        session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
        pattern TEXT NOT NULL,                     -- JSON, as a path need not be UTF-8
        PRIMARY KEY (session, pattern)
    ) WITHOUT ROWID;

    -- One row: where the transcripts in the state folder were when it was last open, as JSON.
    CREATE TABLE whereabouts (transcripts TEXT NOT NULL);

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
    CREATE INDEX turns_in_order ON turns (session, number);
    CREATE INDEX open_turns ON turns (session, number) WHERE outcome IS NULL;

    -- The sent log, and what failed to get into it.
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
    CREATE INDEX messages_in_history ON messages (session, follows, handle);
    CREATE INDEX messages_of_turn ON messages (turn, handle);

    -- What the sink is still owed: a message, or with no handle a turn's `turn_ended`.
    CREATE TABLE outbox (
        number INTEGER PRIMARY KEY AUTOINCREMENT,
        session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
        handle INTEGER,
        turn INTEGER,
        route TEXT,                                -- fixed when its session is closed
        offered INTEGER NOT NULL DEFAULT 0,
        tries INTEGER NOT NULL DEFAULT 0
    );
    CREATE INDEX outbox_in_order ON outbox (session, number);

    CREATE TABLE notices (
        number INTEGER PRIMARY KEY AUTOINCREMENT,
        session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
        handle INTEGER NOT NULL,
        read_by INTEGER,                           -- the last turn whose prompt carried it
        UNIQUE (session, handle)
    );
    """,
    """
    -- SQLite looks for a deleted session's rows in every table, so each table that refers to
    -- `sessions` needs an index that begins with its `session` column.
    CREATE INDEX sessions_in_order ON sessions (closed, number);

    -- One row: how many sessions are open, so that a scrape of the metrics reads none of them.
    CREATE TABLE open_sessions (count INTEGER NOT NULL);
    INSERT INTO open_sessions SELECT count(*) FROM sessions WHERE NOT closed;
    CREATE TRIGGER count_new AFTER INSERT ON sessions WHEN NOT new.closed
    BEGIN UPDATE open_sessions SET count = count + 1; END;
    CREATE TRIGGER count_closed AFTER UPDATE OF closed ON sessions
    BEGIN UPDATE open_sessions SET count = count + (NOT new.closed) - (NOT old.closed); END;
    CREATE TRIGGER count_deleted AFTER DELETE ON sessions WHEN NOT old.closed
    BEGIN UPDATE open_sessions SET count = count - 1; END;

    -- The working folder that the pool made for the session, and that `delete` removes.
    ALTER TABLE sessions ADD COLUMN own_folder TEXT;
    -- A delete or an import is under way. If the host dies, the next one erases the session.
    ALTER TABLE sessions ADD COLUMN erasing INTEGER NOT NULL DEFAULT 0;
    CREATE INDEX sessions_being_erased ON sessions (number) WHERE erasing;
    -- Format 1 kept no copy of a transcript, so the pool has yet to make one.
    ALTER TABLE sessions ADD COLUMN copy_due INTEGER NOT NULL DEFAULT 0;
    UPDATE sessions SET copy_due = 1 WHERE bookmark IS NOT NULL AND pane IS NULL;
    CREATE INDEX sessions_awaiting_copy ON sessions (last_active) WHERE copy_due;

    -- The sums of the usage of the session's turns, so that a listing reads no turn.
    ALTER TABLE sessions ADD COLUMN input_tokens INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE sessions ADD COLUMN output_tokens INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE sessions ADD COLUMN cached_tokens INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE sessions ADD COLUMN cost_usd REAL;
    UPDATE sessions SET (input_tokens, output_tokens, cached_tokens, cost_usd) = (
        SELECT total(json_extract(usage, '$.input_tokens')),
            total(json_extract(usage, '$.output_tokens')),
            total(json_extract(usage, '$.cached_tokens')),
            sum(json_extract(usage, '$.cost_usd'))
        FROM turns WHERE session = sessions.number
    );
    -- The digests of the calls that the approver has allowed for good, with spaces between them.
    ALTER TABLE sessions ADD COLUMN allowed_calls TEXT NOT NULL DEFAULT '';

    ALTER TABLE turns ADD COLUMN when_busy TEXT NOT NULL DEFAULT 'queue';
    ALTER TABLE turns ADD COLUMN not_before REAL;
    -- JSON: the prompt's files, with their paths relative to the session's inbox.
    ALTER TABLE turns ADD COLUMN files TEXT;
    -- This is NULL unless the turn is a call of `compact`, which has no prompt.
    ALTER TABLE turns ADD COLUMN compact_focus TEXT;
    -- The turn with which this prompt was dispatched, or to which it was offered as a steer.
    ALTER TABLE turns ADD COLUMN carrier_turn INTEGER;

    -- For a later piece of a text that was split after it was stored, the first piece's handle.
    ALTER TABLE messages ADD COLUMN split_from INTEGER;
    -- For a message that is a file, JSON with its path relative to the session's outgoing folder.
    ALTER TABLE messages ADD COLUMN file TEXT;
    -- A pool with no sink leaves a row that is `for_sink` alone. The text of a row that is
    -- `unsplit` is split when the sink is about to get it.
    ALTER TABLE outbox ADD COLUMN for_sink INTEGER NOT NULL DEFAULT 1;
    ALTER TABLE outbox ADD COLUMN unsplit INTEGER NOT NULL DEFAULT 0;

    -- One row: the last turn that a pool with a sink has had, or NULL if the last pool had a sink.
    -- Format 1 did not record that, so it is told from the traces that only a sink leaves.
    CREATE TABLE last_sink (newest INTEGER);
    INSERT INTO last_sink SELECT CASE WHEN NOT EXISTS (SELECT * FROM outbox) AND NOT EXISTS (
        SELECT * FROM messages WHERE platform_id IS NOT NULL OR status IN ('failed', 'unconfirmed')
    ) THEN 0 END;

    -- The preview messages that are in the chat, until a reply replaces them or they are discarded.
    CREATE TABLE previews (
        session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
        turn INTEGER NOT NULL,
        route TEXT NOT NULL,
        platform_id TEXT NOT NULL,
        PRIMARY KEY (session, turn)
    ) WITHOUT ROWID;
    """,
    """
    ALTER TABLE turns ADD COLUMN truncated INTEGER NOT NULL DEFAULT 0;
    -- NULL leaves these two to the agent.
    ALTER TABLE sessions ADD COLUMN model TEXT;
    ALTER TABLE sessions ADD COLUMN instructions TEXT;
    ALTER TABLE turns ADD COLUMN author TEXT;
    -- The prompt is "/name args", from a call of `command`.
    ALTER TABLE turns ADD COLUMN is_command INTEGER NOT NULL DEFAULT 0;
    -- JSON: the JSON Schema that the answer must fit.
    ALTER TABLE turns ADD COLUMN schema TEXT;
    ALTER TABLE turns ADD COLUMN deliver INTEGER NOT NULL DEFAULT 1;
    -- JSON, as `_store/steps.py` writes it.
    ALTER TABLE turns ADD COLUMN steps TEXT;
    ALTER TABLE turns ADD COLUMN model TEXT;
    ALTER TABLE turns ADD COLUMN ended_at REAL;
    -- The W3C name of the span under which the turn is traced.
    ALTER TABLE turns ADD COLUMN traceparent TEXT;
    -- What the last turns said, so that a listing reads no turn. The error is JSON.
    ALTER TABLE sessions ADD COLUMN last_error TEXT;
    ALTER TABLE sessions ADD COLUMN context_tokens INTEGER;
    ALTER TABLE sessions ADD COLUMN context_limit INTEGER;

    -- What a CLI has asked of its host, such as an approval. `_store/requests.py` has the rules.
    CREATE TABLE requests (
        session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
        id TEXT NOT NULL,
        turn INTEGER,
        asked_at REAL NOT NULL,
        expires_at REAL NOT NULL,
        allowed INTEGER,                           -- NULL until it has ended
        route TEXT,                                -- NULL until the sink has posted it
        platform_id TEXT,
        answer TEXT,                               -- JSON, while a worker may yet ask for it
        content TEXT NOT NULL,                     -- JSON
        PRIMARY KEY (session, id)
    );
    -- The id of a request that the sink is to post, or to hear the end of.
    ALTER TABLE outbox ADD COLUMN request TEXT;

    -- JSON: the pid and the start time of the worker, while the session is `live`.
    ALTER TABLE sessions ADD COLUMN worker TEXT;
    -- `configure` has been called since the last CLI got ready.
    ALTER TABLE sessions ADD COLUMN reconfigured INTEGER NOT NULL DEFAULT 0;
    -- The id of the send or the aside that queued the message, by which a repeat of it is known.
    ALTER TABLE messages ADD COLUMN call TEXT;
    CREATE INDEX messages_of_call ON messages (session, call) WHERE call IS NOT NULL;
    -- Each session now has a home, so `transcripts` only says where its files were before.
    -- A `cwd` may now be relative to the session's folder.
    -- The conversation that the session had in the operator's home, which `delete` must erase.
    ALTER TABLE sessions ADD COLUMN old_bookmark TEXT;
    UPDATE sessions SET old_bookmark = bookmark WHERE pane IS NULL;
    -- Its files can't be told from others', so it goes on in that home until it is closed.
    ALTER TABLE sessions ADD COLUMN shares_home INTEGER NOT NULL DEFAULT 0;
    UPDATE sessions SET shares_home = 1 WHERE old_bookmark LIKE '{"driver": "acp",%';
    -- A folder that may have been only the old default, until a program passes it as the `cwd`.
    ALTER TABLE sessions ADD COLUMN old_cwd TEXT;
    UPDATE sessions SET old_cwd = cwd WHERE pane IS NULL AND cwd IS NOT own_folder;
    -- The pool's words to the model, which go before each prompt until a turn has taken them.
    ALTER TABLE sessions ADD COLUMN note_for_model TEXT;

    -- The CLI lacks the earlier turns, so the next prompt brings them from the history.
    ALTER TABLE sessions ADD COLUMN hand_over INTEGER NOT NULL DEFAULT 0;
    -- A rewind has moved the bookmark back, and the transcript has yet to be cut there.
    ALTER TABLE sessions ADD COLUMN cut_due INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE turns ADD COLUMN rewound INTEGER NOT NULL DEFAULT 0;
    -- JSON: the bookmark's offset, check and settings before the turn, if no turn was missing.
    ALTER TABLE turns ADD COLUMN cursor TEXT;
    """,
]
