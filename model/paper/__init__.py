"""The network of Zhang and others (Patterns, 2021), which rereads a whole history to score it."""
