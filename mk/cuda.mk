# The plugin for NVIDIA GPUs.
CARGO_PACKAGES += omptarget-cuda
PRODUCTS += $(LIB)/libomptarget.rtl.cuda.so

$(LIB)/libomptarget.rtl.cuda.so: $(CARGO_OUT)/libomptarget_cuda.so
	install -D $< $@
