"""Turns flags into frozen settings. This is the only package that knows absl."""
