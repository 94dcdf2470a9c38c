"""Runs jobs in turns, each system in its own process, and reports on them."""
