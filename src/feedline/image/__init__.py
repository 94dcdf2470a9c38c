"""Image functions."""
