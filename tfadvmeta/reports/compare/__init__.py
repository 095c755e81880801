"""The tables that set several results side by side."""
