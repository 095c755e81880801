"""Run folders, checkpoints, and loading any model."""
