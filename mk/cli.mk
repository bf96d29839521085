# The `omptarget` command, what it preloads, and the profiler.
CARGO_PACKAGES += omptarget-cli omptarget-profile
COMMAND = $(BUILD)/bin/omptarget
PRODUCTS += $(COMMAND) $(LIB)/libomptarget.listener.profile.so $(LIB)/preload/core-of-omptarget.so
CHECKS += check-command

$(COMMAND): $(CARGO_OUT)/omptarget
	install -D $< $@

$(LIB)/libomptarget.listener.profile.so: $(CARGO_OUT)/libomptarget_profile.so
	install -D $< $@

# What `omptarget run` preloads, so that no RPATH can bring in another runtime: the core, and for each of its other names
# an empty library with that soname. The file names are ones that no RPATH has.
$(LIB)/preload/core-of-omptarget.so: | $(LIB)/libomptarget.so
	mkdir -p $(@D)
	for name in $(OTHER_NAMES); do \
	  $(CC) -shared -nostdlib -s -o $(@D)/for-$$name -Wl,-soname,$$name,--version-script=$(EXPORTS),-z,noexecstack $(LDFLAGS) \
	    -x c /dev/null -x none -Wl,--no-as-needed $(LIB)/$(SONAME) || exit; \
	done
	ln -sf ../$(SONAME) $@

.PHONY: check-command
check-command: all
	RUNTIME=$(LIB) RELEASES='$(RELEASES)' $(PYTHON) -m unittest discover -s tools -p 'cli_test_*.py'
