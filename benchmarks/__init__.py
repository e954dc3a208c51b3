"""Timings. docs/performance.md says how to run them and holds their figures."""
