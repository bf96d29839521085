# The conformance test of every plugin. This file is read after the plugins' own, whose variables it uses.
CHECKS += check-conformance

# The debug build shares its dependencies with `cargo test`.
CONFORMANCE = $(PYTHON) -m testing.conformance.run $(CARGO_TARGET_DIR)/debug/omptarget-conformance $(LIB)
C_EXAMPLE = $(BUILD)/test/example-c

$(C_EXAMPLE)/libomptarget.rtl.example.so: examples/plugin/plugin.c ffi/omptarget_plugin.h
	mkdir -p $(@D)
	$(CC) -O1 -Wall -Werror -shared -fPIC -Iffi $< -o $@

.PHONY: conformance-crate check-conformance
conformance-crate:
	$(CARGO) build --locked -p omptarget-conformance --bins --examples
	install -D $(CARGO_TARGET_DIR)/debug/examples/libexample_plugin.so $(BUILD)/test/example-rust/libomptarget.rtl.example.so

check-conformance: all conformance-crate $(C_EXAMPLE)/libomptarget.rtl.example.so $(MOCK_PLUGIN) $(CUDA_STAND_INS) \
  $(AMDGPU_STAND_INS) $(LEVEL_ZERO_STAND_IN)
	$(CONFORMANCE)
	cp -P $(LIB)/libomptarget.so* $(C_EXAMPLE)
	$(PYTHON) -m testing.conformance.run_example --runtime $(C_EXAMPLE) test-c/mapping
