"""Which source an answer rested on."""
