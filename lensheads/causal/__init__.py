"""Interventions: remove heads, or force them, and see what the model then says."""
