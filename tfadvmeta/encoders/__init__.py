"""Encoders, which turn images into features, and the networks that they are made of."""
