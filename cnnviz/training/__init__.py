"""The trainer of the reference networks, and their file."""
