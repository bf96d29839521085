"""Generates C and Fortran programs that map random data in a random order, and check it against a model."""
