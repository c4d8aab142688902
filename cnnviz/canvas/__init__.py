"""How the input moves, and the random views that it is seen through."""
