"""Exports that run without this package: SavedModels, ONNX files and LiteRT files."""
