"""Flags in, frozen dataclasses out. The only package that knows absl flags."""
