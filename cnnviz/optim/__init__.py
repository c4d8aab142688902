"""The optimization loop, and the parts that it composes."""
