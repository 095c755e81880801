"""Searches that raise a per-image score, and the scores that they raise."""
