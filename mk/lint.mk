# `make lint`. Like the tests, it installs what is missing.
LINTERS = $(BUILD)/linters
# Files that git tracks, or would. Shell scripts are known by their first line.
sources = $(wildcard $(shell git ls-files --cached --others --exclude-standard $(1)))
PYTHON_SCRIPTS = $(call sources,'*.py')
SHELL_SCRIPTS = $(shell git grep --untracked -nIE '^.!(/usr/bin/env |/bin/)(ba)?sh$$' | sed -n 's/:1:.*//p')

# Kernel launches in CUDA's syntax are not C++.
C_SOURCES = $(shell grep -L '<<<' $(call sources,'*.c' '*.cpp'))
# Tests use the deprecated directives that old compilers need, and map objects that have virtual methods.
C_LINT = clang-22 -fsyntax-only -fopenmp -fopenmp-version=61 \
  -Wall -Werror -Wno-c23-extensions -Wno-deprecated -Wno-openmp-mapping \
  $(call rocr_headers,5) $(addprefix -I,$(sort $(dir $(call sources,'*.h')))) $(shell mpicc.openmpi --showme:compile)

$(LINTERS)/complete: | setup-python
	$(PYTHON) -m tools.installers.toolchain --apt git python3-venv shellcheck
	@echo 'Installing with pip in $(LINTERS): ruff mypy'
	$(PYTHON) -m venv $(LINTERS)
	$(LINTERS)/bin/pip install --quiet --disable-pip-version-check ruff==0.17.8 mypy==2.5.0
	touch $@

.PHONY: lint lint-rust lint-c lint-scripts
lint: lint-rust lint-c lint-scripts

# Clippy links nothing, so any path will keep libFuzzer from being compiled.
lint-rust: setup-build
	$(CARGO) fmt --all --check
	CUSTOM_LIBFUZZER_PATH=/dev/null $(CARGO) clippy --workspace --all-targets --all-features --locked -- -D warnings

lint-c: setup-amdgpu setup-mpi $(LINTERS)/complete
	@echo 'clang-22 -Wall -Werror on each C and C++ file'
	@$(C_LINT) $(C_SOURCES)

lint-scripts: $(LINTERS)/complete
	$(LINTERS)/bin/ruff check $(PYTHON_SCRIPTS)
	$(LINTERS)/bin/ruff format --check $(PYTHON_SCRIPTS)
	$(LINTERS)/bin/mypy --strict $(filter-out test-c/%,$(PYTHON_SCRIPTS))
	shellcheck $(SHELL_SCRIPTS)
