"""Real inputs of any kind: found, read in batches, and labelled for training."""
