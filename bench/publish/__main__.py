"""Rewrite the docs' tables and plots from the stored results, without measuring anything."""

from bench.publish import fast_training, plot, tables

tables.update()
plot.update()
fast_training.update()
