"""The test programs under Valgrind and AddressSanitizer."""
