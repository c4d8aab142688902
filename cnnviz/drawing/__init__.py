"""Numbers and pictures as figures."""
