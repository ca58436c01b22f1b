"""What generated samples start from. Screening is a source's way of choosing."""
