"""These steps alter real images, as TAIGen does."""
