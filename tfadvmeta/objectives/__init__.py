"""Loss terms, and the methods made of them."""
