"""Attacks, methods, models, the trainer and its run folders."""
