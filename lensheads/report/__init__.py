"""Self-contained pages, which need no server and no network."""
