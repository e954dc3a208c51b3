"""The engine, and the live service around it."""
