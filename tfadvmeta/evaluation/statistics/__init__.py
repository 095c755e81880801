"""Computes accuracies, their intervals, and the other figures of a result."""
