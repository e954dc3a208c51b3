"""A replay's summary for people: a table in the terminal, and report.html."""
