# `make deb rpm` leaves packages in $(DIST), and the tests of installing. Like `make check`, these targets install the
# tools that they lack, and say so.
DIST = $(BUILD)/dist
STAGE = $(BUILD)/package
NOTICES = $(STAGE)/notices
# Who answers for the packages.
MAINTAINER ?= omptarget-rs <omptarget-rs@maintainers.invalid>
SETUPS += setup-install
CHECKS += check-install

.PHONY: deb rpm notices setup-install check-install check-make-install check-packages check-system
deb rpm: export MAINTAINER := $(MAINTAINER)
deb: PACKAGE_LIBDIR = lib
deb: PACKAGER = dpkg-shlibdeps
deb: PACKAGER_FROM = dpkg-dev
rpm: PACKAGE_LIBDIR = lib64
rpm: PACKAGER = rpmbuild
rpm: PACKAGER_FROM = rpm
deb rpm: all notices
	$(if $(TARGET),$(error A package is built on the architecture that it is for, so without TARGET))
	@command -v $(PACKAGER) >/dev/null || $(PYTHON) -m tools.installers.toolchain --apt $(PACKAGER_FROM)
	@rm -rf $(STAGE)/$@ && mkdir -p $(DIST)
	@LIBDIR=$(PACKAGE_LIBDIR) packaging/stage.sh $(STAGE)/$@/usr $(INSTALLED)
	packaging/package.sh $@ $(VERSION) $(STAGE)/$@ $(NOTICES) $(DIST)

notices: crates | setup-python
	MAKEFLAGS= CARGO='$(CARGO)' $(PYTHON) -m tools.packaging.notices $(NOTICES) $(CARGO_PACKAGES)

setup-install:
	$(PYTHON) -m tools.packaging.prerequisites

PACKAGE_TESTS = RUNTIME=$(LIB) RELEASES='$(RELEASES)' $(PYTHON) -m unittest
check-install:
	$(MAKE) -j2 --output-sync check-make-install check-packages
check-make-install: all
	$(PACKAGE_TESTS) tools.packaging.test_install
check-packages: deb rpm
	$(PACKAGE_TESTS) tools.packaging.test_archives

# For root. It changes the system only in a mount namespace of its own.
check-system: setup-compilers setup-install
	$(MAKE) deb rpm
	$(PACKAGE_TESTS) tools.packaging.test_system
