"""Builds test programs with real compilers, runs them and judges the outcome."""
