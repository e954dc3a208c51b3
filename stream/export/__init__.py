"""Writes the live history, alerts and answers to a folder that replay reads."""
