"""What users call. Each method only configures the ascent."""
