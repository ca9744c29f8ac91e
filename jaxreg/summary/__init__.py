"""Summaries as text and as HTML, laid out and rounded as R does."""
