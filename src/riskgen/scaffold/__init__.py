"""`riskgen init` writes a commented study file for a folder and a model."""
