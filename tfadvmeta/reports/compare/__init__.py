"""Compares several results with one another, and with the papers' figures."""
