"""Score heads: on items through the engine, in a user's own run, or from an ActivationCache."""
