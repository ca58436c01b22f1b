"""These steps look into the real images and test the judge."""
