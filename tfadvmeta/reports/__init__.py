"""Presents results in the terminal, as an HTML page and as comparisons. Nothing here imports TensorFlow."""
