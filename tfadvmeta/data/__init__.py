"""Loads data sets, splits them, and draws episodes, batches and augmented views from them."""
