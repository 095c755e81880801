"""Models on disk, and the loading of any model: ours, our exports, and other people's."""
