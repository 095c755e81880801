"""Keras encoders."""
