"""The seam: the only place that knows TransformerLens versions and model families."""
