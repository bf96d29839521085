# `make` builds into build/ and installs nothing. Each part of the project has its rules in mk/, and adds to:
#   CARGO_PACKAGES  crates that `make` builds      PRODUCTS  files that `make` leaves, and `make install` takes
#   CHECKS          targets that `make check` runs
.DEFAULT_GOAL := all
.DELETE_ON_ERROR:

CARGO ?= cargo
PYTHON ?= python3
BUILD ?= build
# A Rust target triple, for a cross build.
TARGET ?=
CARGO_TARGET_DIR ?= target
export CARGO_TARGET_DIR

# Under `make -j`, cargo would look in MAKEFLAGS for a job server that make keeps from it.
CARGO_BUILD = MAKEFLAGS= $(CARGO) build --release --locked $(if $(TARGET),--target $(TARGET))
CARGO_OUT = $(CARGO_TARGET_DIR)/$(if $(TARGET),$(TARGET)/)release
LIB = $(BUILD)/lib

include $(sort $(wildcard mk/*.mk))

.PHONY: all crates clean
all: $(PRODUCTS)

# Cargo knows what is stale; make then sees which of its outputs changed.
crates:
	$(CARGO_BUILD) $(addprefix -p ,$(CARGO_PACKAGES))
$(CARGO_OUT)/%: crates ;

clean:
	rm -rf $(BUILD) $(CARGO_TARGET_DIR)
