"""What the board shows, read from the store."""
