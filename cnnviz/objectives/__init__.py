"""What is maximized: one score for each sample."""
