"""Call any fit function on a padded sample, in float64, for models and estimators alike."""
