"""What a recorded run of a model shows of it."""
