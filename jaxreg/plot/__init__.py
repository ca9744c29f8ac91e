"""Plots on matplotlib axes. Each takes `ax`, draws on a new figure without one, and returns it."""
