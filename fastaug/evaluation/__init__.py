"""Measuring a classifier: attacks, corruptions and occlusion."""
