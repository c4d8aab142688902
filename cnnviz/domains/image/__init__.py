"""Grey and colour pictures."""
