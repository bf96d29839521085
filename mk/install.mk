# `make install` and `make uninstall`. The scripts read these from the environment, where any name stays one word.
prefix ?= /usr/local
PREFIX ?= $(prefix)
DESTDIR ?=
# Under PREFIX: lib or lib64.
LIBDIR ?= lib
install uninstall: export PREFIX := $(PREFIX)
install uninstall: export DESTDIR := $(DESTDIR)
install: export LIBDIR := $(LIBDIR)

VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
# What packaging/stage.sh takes after the folder.
INSTALLED = $(VERSION) $(BUILD) $(PRODUCTS:$(BUILD)/%=%)

# After `make`, `sudo make install` builds nothing: root may have no cargo or an old one, and its files in the checkout
# would stop the next build.
HAS_CARGO = $(shell command -v $(firstword $(CARGO)))
UNBUILT = $(filter-out $(wildcard $(PRODUCTS)),$(PRODUCTS))
BUILDS_FIRST = $(and $(HAS_CARGO),$(if $(SUDO_USER),$(UNBUILT),yes))

.PHONY: install uninstall
install:
	$(if $(BUILDS_FIRST),$(MAKE) all)
	@packaging/install.sh install $(INSTALLED)

uninstall:
	@packaging/install.sh uninstall
