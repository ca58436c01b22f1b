"""Loads classifiers and diffusion backbones. Each convention is translated once, here."""
