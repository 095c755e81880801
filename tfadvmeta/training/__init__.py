"""The one training loop, with its schedule, validation and summaries."""
