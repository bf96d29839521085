"""Test suites that need no GPU tools."""
