"""Builds and tests for AMD GPUs."""
