"""Sepsis labels for past stays, as a table that a clinician can check."""
