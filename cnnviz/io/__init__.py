"""Files to and from tensors."""
