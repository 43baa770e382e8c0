# The C suite. Each tests/unit/FOLDER/test_*.c and tests/integration/test_*.c is a cmocka program;
# any other C file beside it, or in tests/support, is shared by the programs that use it.

TEST_FOLDERS := $(wildcard tests/unit/*) tests/integration
TEST_SOURCES := $(sort $(wildcard $(addsuffix /test_*.c,$(TEST_FOLDERS))))
SUPPORT_SOURCES := $(filter-out $(TEST_SOURCES),$(call sources_in,$(TEST_FOLDERS) tests/support))
SUPPORT_ARCHIVE := $(BUILD)/obj/support.a
TEST_ARCHIVES := $(SUPPORT_ARCHIVE) $(DAEMON_ARCHIVE) $(LIB_ARCHIVE)

# ONLY=WORD keeps the programs whose path holds WORD.
C_TESTS := $(patsubst %.c,$(BUILD)/%,$(call only,$(TEST_SOURCES))) $(FUZZ_REPLAYS)

$(SUPPORT_ARCHIVE): $(call objects_of,$(SUPPORT_SOURCES))
	@mkdir -p $(@D) && rm -f $@
	$(Q)$(AR) qcs $@ $^

$(addprefix $(BUILD)/,$(TEST_SOURCES:.c=)): $(BUILD)/%: $(BUILD)/obj/%.o $(TEST_ARCHIVES)
	$(call link_program,$(CMOCKA_LIBS))

# This one makes the library's allocations fail.
$(BUILD)/tests/integration/test_no_memory: private ALL_LDFLAGS += \
	-Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=reallocarray

# UCX patches mmap to watch memory, which crashes ThreadSanitizer.
ifneq ($(findstring thread,$(SANITIZE)),)
export UCX_MEM_EVENTS := n
endif

export LSAN_OPTIONS := suppressions=$(abspath tests/support/leaks.supp):print_suppressions=0

.PHONY: test test-programs test-c test-sanitized test-python-sanitized
test: test-c

test-programs: $(C_TESTS) $(CUDA_SIM)

test-c: $(C_TESTS) $(CUDA_SIM) $(if $(findstring /integration/,$(C_TESTS)),$(PROGRAMS))
	@PATH="$(abspath $(BUILD)/bin):$$PATH" BUILD="$(abspath $(BUILD))" \
		CUDA_SIM="$(abspath $(CUDA_SIM))" CUDA_STUB="$(CUDA_HOME)/lib64/stubs/libcuda.so" \
		scripts/run-c-tests.sh $(C_TESTS)

# The C suite under ASan and UBSan, and then the Python tests of faults against that barged. Python
# itself is not sanitized, so they use the ordinary package. ARGS chooses other Python tests.
SANITIZED_BARGED := $(abspath $(BUILD))/address-undefined/bin/barged
FAULT_TESTS := $(addprefix tests/python/,service tables shuffle api/test_bad_input.py tooling/test_harness.py)

# The shuffle's simulation is slow there, and `make test` runs ten times as many histories.
test-sanitized:
	@BARGE_HISTORIES=$${BARGE_HISTORIES:-200} $(MAKE) SANITIZE=address,undefined test-c
	@$(MAKE) test-python-sanitized

test-python-sanitized:
	@$(MAKE) SANITIZE=address,undefined all
	@SANITIZED_BARGED=$(SANITIZED_BARGED) $(MAKE) test-python ARGS='$(or $(ARGS),$(FAULT_TESTS))'
