"""The choice of the episodes or images that a model is tested on."""
