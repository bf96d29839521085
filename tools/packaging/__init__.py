"""Licence notices for the packages, and the tests of installing."""
