"""Turns a pipeline as written into the plan that runs: proof, tracing, rewrites and stages."""
