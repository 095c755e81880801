"""Attacks run on episodes, their statistics, and checks of the result."""
