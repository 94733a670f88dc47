"""The engine: prefill a context once, then probe the few tokens after it. It knows no detector."""
