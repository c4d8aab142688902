"""Models from names, code and checkpoints."""
