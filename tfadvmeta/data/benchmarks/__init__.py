"""The data sets that are known by name, and the readers of their downloads."""
