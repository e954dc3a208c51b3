"""Reproduces an encounter's stored risks and alerts."""
