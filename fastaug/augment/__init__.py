"""Transforms and mixers. They draw plans and touch no pixels."""
