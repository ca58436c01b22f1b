"""Devices, seeds and atomic, resumable output."""
