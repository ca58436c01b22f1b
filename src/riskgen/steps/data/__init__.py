"""These steps fetch files and index datasets."""
