"""Model selection from a formula."""
