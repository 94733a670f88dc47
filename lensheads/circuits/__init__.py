"""Circuits: what a head would write for any token, what it looks for, and what decides a logit."""
