"""The stored format, and the stores that hold it."""
