"""How a model is made from a labelled cohort. Nothing that serves a model imports this."""
