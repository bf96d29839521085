"""Installs compilers and the other packages that the build and the tests need."""
