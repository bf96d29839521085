# The soak. docs/test-suites.md describes it.
SOAK_SECONDS ?= 300
CHECKS += check-soak

.PHONY: soak check-soak
soak: setup-compilers all $(MOCK_PLUGIN)
	$(PYTHON) -m tools.suites.soak.run --runtime $(LIB) --seconds $(SOAK_SECONDS)

check-soak: all $(MOCK_PLUGIN)
	$(PYTHON) -m tools.suites.soak.run --runtime $(LIB) --seconds 6 --seed 1
