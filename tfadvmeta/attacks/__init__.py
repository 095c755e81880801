"""Searches that climb a per-image score, and the scores they climb."""
