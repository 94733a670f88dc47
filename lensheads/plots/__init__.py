"""Plotly figures. They are returned, never shown, and never touch the network."""
