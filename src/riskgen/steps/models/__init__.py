"""These steps open, train and check classifiers and backbones."""
