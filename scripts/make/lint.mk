# `make lint` checks the C, the Java, the Python and the folders; `make format` rewrites the first two.
# ONLY=WORD keeps the C files whose path holds WORD.

LINT_FILES := $(call only,$(sort $(shell find $(wildcard include src kernels tests docs) \
	-name '*.[ch]' -o -name '*.cu' -o -name '*.cuh' -o -name '*.java')))
CLANG_FORMAT := $(DEPS)/lint/clang-format
CLANG_TIDY := $(DEPS)/lint/clang-tidy

# Files that include the headers of the CUDA toolkit or of a JDK cannot be parsed without it.
TIDY_SOURCES := $(filter-out $(if $(NVCC),,src/device/cuda/% tests/support/cuda_sim/% tests/gpu/%) \
	$(if $(JDK),,src/spark/%), $(filter %.c,$(LINT_FILES)))
TIDY_STAMPS := $(patsubst %.c,$(BUILD)/tidy/%.ok,$(TIDY_SOURCES))

$(CLANG_FORMAT) $(CLANG_TIDY):
	@scripts/clang-tool.sh $(DEPS) $(PYTHON) $(@F)

$(BUILD)/tidy/%.ok: %.c .clang-tidy | $(CLANG_TIDY)
	@mkdir -p $(@D)
	@$(CC) $(ALL_CPPFLAGS) $(PYTHON_CPPFLAGS) -MM -MP -MT $@ -MF $@.d $<
	$(Q)$(CLANG_TIDY) --quiet $< -- -std=c11 $(ALL_CPPFLAGS) $(PYTHON_CPPFLAGS) >$@.log 2>&1 \
		|| { cat $@.log; exit 1; }
	@touch $@

.PHONY: lint lint-format lint-layout lint-tidy format
lint: lint-format lint-layout lint-tidy lint-python
lint-tidy: $(TIDY_STAMPS)

lint-format: $(CLANG_FORMAT)
	$(Q)$(CLANG_FORMAT) --dry-run --Werror $(LINT_FILES)

lint-layout:
	$(Q)$(PYTHON) scripts/check_layout.py

format: $(CLANG_FORMAT)
	$(Q)$(CLANG_FORMAT) -i $(LINT_FILES)

-include $(wildcard $(TIDY_STAMPS:=.d))
