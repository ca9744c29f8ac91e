"""Infrastructure that knows nothing of regression: arrays, loops, checks and status codes."""
