"""Trains and evaluates every combination of several presets, methods, seeds and shots."""
