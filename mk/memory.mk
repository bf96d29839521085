# The programs of test-c/ under Valgrind and AddressSanitizer. Not part of `make check`: docs/test-suites.md describes it.
.PHONY: check-memory
check-memory: setup-compilers all $(MOCK_PLUGIN)
	$(PYTHON) -m tools.installers.toolchain --apt valgrind libclang-rt-22-dev
	$(PYTHON) -m tools.suites.memcheck.run --runtime $(LIB)
