"""The engine: prefill a context once, then run the few tokens after it. It knows no detector."""
