"""Reproduces the figures of the model card."""
