# `make test-compat` builds the released Barge from git history, and runs tests/compat, which tries
# it together with this build. Without that history the tests are skipped. ARGS goes to pytest.

RELEASED_COMMIT := 63b823adc62d33c463fe33b10219ef478c55fae0
# It never changes, so it is kept with the dependencies, where `make clean` leaves it.
RELEASED := $(realpath $(DEPS))/released-$(RELEASED_COMMIT)

.PHONY: released test-compat
released: $(DEPS)/deps.mk
	@CC="$(CC)" PYTHON="$(PYTHON)" scripts/build-released.sh $(RELEASED_COMMIT) $(RELEASED) $(DEPS)

test-compat: released python-ready $(LIB_SHARED)
	@RELEASED=$(RELEASED) DEP_CFLAGS="$(DEP_CFLAGS)" $(PYTEST) tests/compat $(ARGS)
