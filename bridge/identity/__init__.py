"""Which encounter a message is about."""
