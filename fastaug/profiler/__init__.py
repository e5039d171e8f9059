"""Measuring speed on a user's own data, model and hardware."""
