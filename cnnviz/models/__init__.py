"""A user's network: loaded, traced, and run for its activations."""
