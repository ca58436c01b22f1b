"""Dataset layouts, the index table and image reading. Imports no torch."""
