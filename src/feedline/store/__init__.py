"""Caches, snapshots and saved datasets: one table format, in memory or in a file."""
