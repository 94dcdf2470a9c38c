"""How right the profiler is, and what it costs: `python -m benchmarks.profiler`."""
