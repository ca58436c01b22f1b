"""These steps generate new images, as RiskyDiff does."""
