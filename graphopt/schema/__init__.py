"""TensorFlow's file formats and op signatures, without TensorFlow."""
