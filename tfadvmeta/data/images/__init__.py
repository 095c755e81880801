"""The decoding and filtering of single images."""
