# The `omptarget` command, its man pages and completions, and the profiler.
CARGO_PACKAGES += omptarget-cli omptarget-profile
COMMAND = $(BUILD)/bin/omptarget
PRODUCTS += $(COMMAND) $(LIB)/libomptarget.listener.profile.so
CHECKS += check-command

$(COMMAND): $(CARGO_OUT)/omptarget
	install -D $< $@

$(LIB)/libomptarget.listener.profile.so: $(CARGO_OUT)/libomptarget_profile.so
	install -D $< $@

# The command writes these, so a cross build has none.
MAN_PAGES = $(BUILD)/share/man/man1
COMPLETIONS = $(addprefix $(BUILD)/share/,bash-completion/completions/omptarget zsh/site-functions/_omptarget \
  fish/vendor_completions.d/omptarget.fish)
PRODUCTS += $(if $(TARGET),,$(MAN_PAGES) $(COMPLETIONS))

$(MAN_PAGES): $(COMMAND)
	rm -rf $@
	$< man-pages $@

$(BUILD)/share/bash-completion/%: COMPLETED_SHELL = bash
$(BUILD)/share/zsh/%: COMPLETED_SHELL = zsh
$(BUILD)/share/fish/%: COMPLETED_SHELL = fish
$(COMPLETIONS): $(COMMAND)
	@mkdir -p $(@D)
	$< completions $(COMPLETED_SHELL) >$@

.PHONY: check-command
check-command: all
	RUNTIME=$(LIB) RELEASES='$(RELEASES)' $(PYTHON) -m unittest discover -s cli/tests
