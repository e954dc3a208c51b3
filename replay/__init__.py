"""Looking back at past encounters."""
