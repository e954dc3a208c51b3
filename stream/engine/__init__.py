"""The engine and an encounter's state: events in, risks and alerts out, with no I/O or clock."""
