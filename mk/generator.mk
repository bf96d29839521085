# Generated programs, checked against a model. For more of them: `make check-generated SEEDS=1000`.
SEEDS ?= 20
CHECKS += check-generated
GENERATOR = $(PYTHON) -m tools.generator --runtime $(LIB) --count $(SEEDS)

.PHONY: check-generated
check-generated: all $(MOCK_PLUGIN)
	$(GENERATOR) --releases $(RELEASES)
