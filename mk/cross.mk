# Arm and POWER hosts, cross-built and run under qemu-user. Not part of `make check`: docs/test-suites.md describes it.
HOSTS ?= aarch64 ppc64le ppc64
CROSS_TESTS ?= test-c plugins/cpu/test-c tools/cross

.PHONY: check-cross
check-cross: setup-compilers
	$(PYTHON) -m tools.cross.build --build $(BUILD) $(HOSTS)
	for host in $(HOSTS); do $(PYTHON) -m tools.cross.tests --runtime $(BUILD)/cross/$$host/lib $(CROSS_TESTS) || exit; done
