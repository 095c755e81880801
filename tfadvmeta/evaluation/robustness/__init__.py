"""The attacks on a test set, and the checks that they work on the model."""
