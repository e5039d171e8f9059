"""Rewrite the docs' tables and the README's plot from bench/results, without measuring anything."""

from bench.publish import plot, tables

tables.update()
plot.update()
