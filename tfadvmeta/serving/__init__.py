"""Answers for new images: `predict`, and SavedModel export."""
