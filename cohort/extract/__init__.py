"""Extracts: a hospital's own tables, which a site file describes."""
