"""What a study file may say. Imports no torch."""
