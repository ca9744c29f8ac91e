"""Cross-validation: schemes, held-out scores and the choice of lambda."""
