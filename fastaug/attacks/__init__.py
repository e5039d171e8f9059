"""Attacks on a classifier."""
