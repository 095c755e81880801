"""Few-shot learners: adapt to a support set once, then predict often."""
