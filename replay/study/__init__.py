"""The study of Zhang and others (Patterns, 2021), on any cohort that has onsets."""
