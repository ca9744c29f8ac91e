"""Models that are fitted from a formula, and keep their rows and names."""
