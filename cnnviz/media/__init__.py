"""Files to and from tensors, and the figures made of them."""
