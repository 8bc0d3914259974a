"""The tables. `PRAGMA user_version` counts the steps applied. A released step never changes: add another."""

MIGRATIONS = [
    """
    CREATE TABLE events (
        seq INTEGER PRIMARY KEY AUTOINCREMENT,
        key TEXT NOT NULL UNIQUE,
        ref TEXT COLLATE NOCASE,
        received_at REAL NOT NULL,
        body BLOB NOT NULL,
        state TEXT NOT NULL DEFAULT 'new',
        reason TEXT,
        effects TEXT NOT NULL DEFAULT '',
        awaits TEXT
    );
    CREATE INDEX events_by_ref ON events (ref);
    CREATE INDEX events_new ON events (seq) WHERE state = 'new';
    CREATE INDEX events_held ON events (ref) WHERE state = 'held';
    CREATE INDEX events_dead ON events (seq) WHERE state = 'dead';
    CREATE INDEX events_awaiting ON events (awaits) WHERE awaits IS NOT NULL;

    CREATE TABLE pruned (key TEXT PRIMARY KEY) WITHOUT ROWID;

    CREATE TABLE deliveries (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        event INTEGER NOT NULL REFERENCES events ON DELETE CASCADE,
        owner TEXT NOT NULL COLLATE NOCASE,
        conversation TEXT NOT NULL COLLATE NOCASE,
        brief INTEGER NOT NULL DEFAULT 0,
        state TEXT NOT NULL DEFAULT 'pending',
        reason TEXT,
        prompt TEXT NOT NULL DEFAULT '',
        run TEXT NOT NULL DEFAULT '',
        repeat INTEGER NOT NULL DEFAULT 0,
        finished_at REAL,
        UNIQUE (event, conversation)
    );
    CREATE INDEX deliveries_pending ON deliveries (conversation, id) WHERE state = 'pending';
    CREATE INDEX deliveries_in_flight ON deliveries (prompt) WHERE state = 'pending' AND prompt != '';
    CREATE INDEX deliveries_dead ON deliveries (conversation) WHERE state = 'dead';

    CREATE TABLE shelves (
        shelf TEXT NOT NULL,
        key TEXT NOT NULL,
        value BLOB NOT NULL,
        PRIMARY KEY (shelf, key)
    ) WITHOUT ROWID
    """,
    """
    ALTER TABLE deliveries ADD COLUMN overflow INTEGER NOT NULL DEFAULT 0;
    UPDATE deliveries SET overflow = 1 WHERE state = 'dead' AND reason LIKE 'the backlog is full at %';
    CREATE INDEX deliveries_overflow ON deliveries (conversation, id) WHERE overflow
    """,
    "ALTER TABLE deliveries ADD COLUMN evidence TEXT NOT NULL DEFAULT ''",
    """
    ALTER TABLE deliveries ADD COLUMN transport TEXT NOT NULL DEFAULT '';
    UPDATE deliveries SET transport = 'paste' WHERE prompt != '';
    ALTER TABLE deliveries ADD COLUMN paste_reason TEXT NOT NULL DEFAULT '';
    ALTER TABLE deliveries ADD COLUMN reason_code TEXT NOT NULL DEFAULT '';
    UPDATE deliveries SET reason_code = 'no-room' WHERE reason = 'it waits its turn: routing.max_agents are running';
    UPDATE deliveries SET reason_code = 'setting-up' WHERE reason = 'its worktree is being set up'
    """,
]
