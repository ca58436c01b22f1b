"""`riskgen check`: rehearses a study on a few images, in a folder that is thrown away."""
