"""Models: loading them, naming their layers and running them fast."""
