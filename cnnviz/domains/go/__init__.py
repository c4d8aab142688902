"""Positions in the game of Go."""
