"""Results for people to read: the HTML page and `compare`. Nothing here imports TensorFlow."""
