# The core, under every name that a compiler's programs ask for. One file serves them all, so a process that mixes
# releases has one runtime.
SONAME = libomptarget.so.22.1
OTHER_NAMES = libomptarget.so $(addprefix libomptarget.so.,15 16 17 18.1 19.1 20.1 21.1 23.1)
EXPORTS = src/abi/exports/libomptarget.map
CORE_C_FILES = src/device/loader_lock.c src/device/profile_writer.c

# Programs bind these to libomp's, which look for ours only after themselves. Preloaded, this library comes first, so it
# has them under libomp's version too.
FORWARDED = $(addprefix omp_get_,num_interop_properties uid_from_device device_from_uid \
  $(addprefix interop_,int ptr str name type_desc rc_desc))

CARGO_PACKAGES += omptarget
PRODUCTS += $(addprefix $(LIB)/,$(SONAME) $(OTHER_NAMES))

# nodelete: libomp keeps pointers to our functions, and our threads never end.
$(LIB)/$(SONAME): $(CARGO_OUT)/libomptarget.a $(CORE_C_FILES) $(EXPORTS) mk/core.mk
	@mkdir -p $(@D)
	$(CC) -shared -o $@ -Wl,-soname,$(SONAME) -Wl,--version-script=$(EXPORTS) $(LDFLAGS) \
	  -O2 -fPIC $(CORE_C_FILES) -Wl,--whole-archive $< -Wl,--no-whole-archive -static-libgcc \
	  $(foreach name,$(FORWARDED),-Wl,--defsym,'"$(name)@VERSION"=$(name)') \
	  -Wl,--gc-sections,--strip-debug,-Bsymbolic,-z,nodelete,-z,defs,-z,relro,-z,now,--as-needed -lpthread -ldl -lm

$(addprefix $(LIB)/,$(OTHER_NAMES)): | $(LIB)/$(SONAME)
	ln -sf $(SONAME) $@

# Where the loader goes by soname, a link is not enough. So each other name also has an alias: an empty library with
# that soname, which needs the core. `omptarget run` preloads preload/, whose file names no RPATH has, and
# `omptarget system on` gives system/ to ldconfig.
ALIASES = $(addprefix $(LIB)/preload/for-,$(OTHER_NAMES))
CORE_LINKS = $(LIB)/preload/core-of-omptarget.so $(LIB)/system/$(SONAME)
ALIAS_LINKS = $(addprefix $(LIB)/system/,$(OTHER_NAMES))
PRODUCTS += $(ALIASES) $(CORE_LINKS) $(ALIAS_LINKS)

$(ALIASES): $(LIB)/preload/for-%: $(EXPORTS) mk/core.mk | $(LIB)/$(SONAME)
	@mkdir -p $(@D)
	@$(CC) -shared -nostdlib -s -o $@ -Wl,-soname,$*,--version-script=$(EXPORTS),-z,noexecstack,-z,relro,-z,now \
	  $(LDFLAGS) -x c /dev/null -x none -Wl,--no-as-needed $(LIB)/$(SONAME) -lc

$(CORE_LINKS): | $(LIB)/$(SONAME)
	@mkdir -p $(@D)
	ln -sf ../$(SONAME) $@

$(ALIAS_LINKS): $(LIB)/system/%: | $(LIB)/preload/for-%
	@mkdir -p $(@D)
	@ln -sf ../preload/for-$* $@
