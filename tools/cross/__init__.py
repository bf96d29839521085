"""Builds and tests for Arm and POWER hosts."""
