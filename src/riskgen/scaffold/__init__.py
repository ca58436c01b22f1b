"""`riskgen init`: a commented study file for a folder and a model."""
