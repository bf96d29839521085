# The core, under every name that a compiler's programs ask for, and the CPU plugin.
SONAME = libomptarget.so.22.1
OTHER_NAMES = libomptarget.so $(addprefix libomptarget.so.,15 16 17 18.1 19.1 20.1 21.1 23.1)

CARGO_PACKAGES += omptarget
