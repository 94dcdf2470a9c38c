"""Kernels on torch tensors: portable ones for any device, and Triton ones for CUDA. They import torch."""
