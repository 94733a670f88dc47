"""Results: frozen, labelled, and free of any model. Computing never draws or prints."""
