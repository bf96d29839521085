"""Builds and tests for Intel GPUs."""
