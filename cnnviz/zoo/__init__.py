"""The reference networks, their data and the trainer."""
