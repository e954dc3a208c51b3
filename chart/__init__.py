"""What a measurement is: variables, units, codes, events, cohort files and bedside scores."""
