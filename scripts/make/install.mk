# `make install PREFIX=DIR` (DESTDIR works too) and `make package`. What they write holds no
# absolute path of its own, so it can be moved.

PREFIX ?= /usr/local
INSTALL_ROOT = $(DESTDIR)$(PREFIX)
STAGE := $(BUILD)/stage
PACKAGE := barge-$(VERSION)-linux-$(shell uname -m)

# Libraries from below this folder go into lib/barge. The system's own stay the system's to update.
BUNDLE_FROM ?= $(DEPS)

# An RPATH, unlike a RUNPATH, also serves the libraries that those libraries load.
$(STAGE)/barged $(STAGE)/barge: private DEP_LDFLAGS := $(filter -L%,$(DEP_LDFLAGS)) \
	$(patsubst -L%,-Wl$(comma)-rpath-link$(comma)%,$(filter -L%,$(DEP_LDFLAGS))) \
	-Wl,--disable-new-dtags -Wl,-rpath,'$$ORIGIN/../lib/barge'

$(STAGE)/barged: $(BUILD)/obj/src/daemon/main.o $(DAEMON_ARCHIVE) $(LIB_ARCHIVE)
	$(link_program)

$(STAGE)/barge: $(BUILD)/obj/src/cli/main.o $(CLI_ARCHIVE) $(DAEMON_ARCHIVE) $(LIB_ARCHIVE)
	$(link_program)

.PHONY: install package tarball wheel wheel-parts test-install test-image
install: all $(STAGE)/barged $(STAGE)/barge
	@scripts/install.sh "$(INSTALL_ROOT)" $(BUILD) $(VERSION) $(BUNDLE_FROM) $(CC) $(DEP_CFLAGS)
	@echo "installed in $(INSTALL_ROOT)"

package: tarball wheel

tarball: all $(STAGE)/barged $(STAGE)/barge
	@rm -rf $(STAGE)/$(PACKAGE) && mkdir -p dist
	@scripts/install.sh $(STAGE)/$(PACKAGE) $(BUILD) $(VERSION) / $(CC) $(DEP_CFLAGS)
	$(Q)strip --strip-debug $(STAGE)/$(PACKAGE)/bin/* $(STAGE)/$(PACKAGE)/lib/libbarge.so.$(VERSION)
	$(Q)tar -C $(STAGE) --owner=0 --group=0 --sort=name -czf dist/$(PACKAGE).tar.gz $(PACKAGE)
	@echo dist/$(PACKAGE).tar.gz

wheel-parts: $(BUILD)/python/barge/_barge.abi3.so $(BUILD)/bin/barged $(STAGE)/barged $(STAGE)/barge
	$(Q)scripts/stage-wheel.sh $(STAGE)/wheel $(BUILD) $(CC)

wheel: wheel-parts
	$(Q)$(PYTHON) scripts/build_backend.py $(BUILD) dist

# It needs root and debootstrap, and is skipped without them.
test-image: tarball venv
	$(Q)TARBALL=dist/$(PACKAGE).tar.gz $(VENV_PYTHON) -m pytest tests/install/test_image.py $(ARGS)

# These build Barge again from a clone, so `make test` leaves them out.
test-install: venv
	$(Q)$(VENV_PYTHON) -m pytest tests/install/test_install.py $(ARGS)
