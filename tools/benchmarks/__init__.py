"""Times the programs of bench/ and reports the figures."""
