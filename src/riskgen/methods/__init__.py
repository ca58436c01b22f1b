"""Methods that propose images: tensors in, tensors out, no files."""
