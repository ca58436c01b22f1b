"""Connects Snakemake with the package. Imports no torch."""
