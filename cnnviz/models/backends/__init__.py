"""Ways to compute activations and their gradients."""
