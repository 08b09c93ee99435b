"""Lint rules and their configuration."""
