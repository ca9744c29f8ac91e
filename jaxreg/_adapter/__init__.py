"""Call the functional layer on padded samples, in float64."""
