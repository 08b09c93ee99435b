"""Simplifications that keep every bit: the sweep, and its rules by family."""
