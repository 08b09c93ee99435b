"""What the commands say, and one renderer per format."""
