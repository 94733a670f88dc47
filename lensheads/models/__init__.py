"""The only place that knows TransformerLens versions and model families."""
