"""Sizes, resampling, random numbers and augmentations, for batches of any rank."""
