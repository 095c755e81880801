"""Builds the report of one result as an HTML page."""
