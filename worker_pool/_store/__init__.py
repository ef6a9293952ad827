"""The SQLite store: sessions, turns and the outbox."""
