"""The path driver and the functions that fit one path."""
