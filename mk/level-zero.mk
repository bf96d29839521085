# The plugin for Intel GPUs.
CARGO_PACKAGES += omptarget-level-zero
PRODUCTS += $(LIB)/libomptarget.rtl.level_zero.so

$(LIB)/libomptarget.rtl.level_zero.so: $(CARGO_OUT)/libomptarget_level_zero.so
	install -D $< $@
