"""The files that users bring, and those that other tools read."""
