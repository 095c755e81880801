"""Image sources, class splits, episodes and augmentation."""
