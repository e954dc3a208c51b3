"""A simulated hospital, run through the real engine."""
