"""Looks inside a network without optimizing: weights, maps, evidence and real examples."""
