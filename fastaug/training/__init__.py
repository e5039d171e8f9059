"""Attacks, methods, models, the trainer and evaluation."""
