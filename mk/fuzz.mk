# Damaged input for the parsers. The Rust tests try seeded changes; `make fuzz` runs libFuzzer, which needs a C++
# compiler, on each of FUZZ_PARSERS. Corpora and failing inputs stay in $(BUILD)/fuzz.
FUZZ_PARSERS ?= image entries descriptor cpu cuda level-zero
FUZZ_SECONDS ?= 60

# Naming the target keeps the instrumentation out of build scripts.
FUZZ_TARGET = $(shell rustc --print host-tuple)
FUZZ_RUSTFLAGS = -Cpasses=sancov-module \
  $(addprefix -Cllvm-args=-sanitizer-coverage-,level=4 inline-8bit-counters pc-table trace-compares)

.PHONY: check-plugin-parsers fuzz
check-plugin-parsers:
	$(CARGO) test --locked -p omptarget-fuzz

fuzz:
	RUSTFLAGS='$(FUZZ_RUSTFLAGS)' $(CARGO) build --locked -p omptarget-fuzz --features libfuzzer-sys \
	  --profile fuzz --target $(FUZZ_TARGET)
	set -e; for parser in $(FUZZ_PARSERS); do \
	  PARSER=$$parser CORPUS=$(BUILD)/fuzz/$$parser $(CARGO_TARGET_DIR)/$(FUZZ_TARGET)/fuzz/fuzz $(BUILD)/fuzz/$$parser \
	    -max_total_time=$(FUZZ_SECONDS) -timeout=10 -artifact_prefix=$(BUILD)/fuzz/$$parser-; \
	done
