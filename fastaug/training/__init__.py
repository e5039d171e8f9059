"""The trainer and its options."""
