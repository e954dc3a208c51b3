"""Finds sepsis and its onset in a cohort's own readings and care events."""
