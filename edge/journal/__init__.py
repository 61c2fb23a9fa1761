"""The SQLite journal of events and frames, which is also the uplink's outbox."""
