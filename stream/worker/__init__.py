"""The live loop: consume, decode, process, commit and publish."""
