"""The built-in models, users' own, and running either in eval mode."""
