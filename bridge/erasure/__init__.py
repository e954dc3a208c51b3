"""Erasing a patient: the command that asks for it, and the bridge's own part."""
