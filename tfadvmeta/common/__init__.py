"""What every package may use: files, settings, wording, and the private names of TensorFlow and Keras."""
