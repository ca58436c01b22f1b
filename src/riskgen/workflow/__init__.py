"""Between Snakemake and the package. Imports no torch."""
