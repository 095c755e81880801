"""The building of a run's parts from its settings."""
