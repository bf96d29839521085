"""Builds and tests for NVIDIA GPUs."""
