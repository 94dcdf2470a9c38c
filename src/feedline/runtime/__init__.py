"""Runs a plan: cursors, the ordered window, pools, the tuner and the iterator."""
