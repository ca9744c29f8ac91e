"""What is minimised: the data, its standardised loss and the penalty."""
