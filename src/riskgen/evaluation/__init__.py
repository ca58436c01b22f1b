"""Scores, distances and intervals."""
