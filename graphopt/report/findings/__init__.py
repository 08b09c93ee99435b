"""The findings of `lint` and `check-deadness`, one module per format."""
