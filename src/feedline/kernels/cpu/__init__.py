"""Numba kernels. Importing Numba is slow, so callers import these modules when first needed."""
