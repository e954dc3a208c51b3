"""What a measurement is: variables, units, codes, events and bedside scores."""
