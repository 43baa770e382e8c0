# Each tests/fuzz/fuzz_NAME.c is a fuzz target; any other C file there is shared by the targets.
# `make test` replays their seeds and saved findings. `make fuzz` runs each under libFuzzer for
# FUZZ_SECONDS, and needs clang with its runtime. ONLY=WORD keeps those whose path holds WORD.

FUZZ_SECONDS ?= 600
FUZZ_CC ?= clang
FUZZ_NAMES := $(patsubst tests/fuzz/fuzz_%.c,%,$(call only,$(sort $(wildcard tests/fuzz/fuzz_*.c))))
FUZZ_SHARED := $(call objects_of,$(filter-out tests/fuzz/fuzz_% tests/fuzz/replay.c, \
	$(wildcard tests/fuzz/*.c)))
FUZZ_REPLAYS := $(FUZZ_NAMES:%=$(BUILD)/tests/fuzz/replay_%)
FUZZERS := $(FUZZ_NAMES:%=$(BUILD)/tests/fuzz/fuzz_%)
FUZZ_RUNS := $(FUZZ_NAMES:%=run-fuzzer-%)

.SECONDEXPANSION:
$(FUZZ_REPLAYS): $(BUILD)/tests/fuzz/replay_%: $(BUILD)/obj/tests/fuzz/fuzz_%.o \
		$(BUILD)/obj/tests/fuzz/replay.o $(FUZZ_SHARED) $$(TEST_ARCHIVES)
	$(call link_program,$(CMOCKA_LIBS))

$(FUZZERS): $(BUILD)/%: $(BUILD)/obj/%.o $(FUZZ_SHARED) $$(TEST_ARCHIVES)
	$(call link_program,-fsanitize=fuzzer $(CMOCKA_LIBS))

.PHONY: fuzz run-fuzzers $(FUZZ_RUNS)
fuzz:
	@echo 'int LLVMFuzzerTestOneInput(void) { return 0; }' \
		| $(FUZZ_CC) -fsanitize=fuzzer,address -x c - -o /dev/null 2>/dev/null \
		|| { echo "make fuzz needs clang and libFuzzer (Debian: clang libclang-rt-dev)"; exit 1; }
	@$(MAKE) CC=$(FUZZ_CC) SANITIZE_FOLDER=fuzz SANITIZE=fuzzer-no-link,address,undefined run-fuzzers

run-fuzzers: $(FUZZ_RUNS)

# The corpus grows from run to run. A finding lands where `make test` replays it.
$(FUZZ_RUNS): run-fuzzer-%: $(BUILD)/tests/fuzz/fuzz_% $(BUILD)/tests/fuzz/replay_%
	@mkdir -p $(BUILD)/corpus/$* tests/fuzz/findings/$*
	@$(BUILD)/tests/fuzz/replay_$* --write-seeds $(BUILD)/corpus/$*
	@$< -max_total_time=$(FUZZ_SECONDS) -timeout=20 -artifact_prefix=tests/fuzz/findings/$*/ \
		$(BUILD)/corpus/$* tests/fuzz/findings/$* >$<.log 2>&1 || { tail -n 60 $<.log; exit 1; }
	@echo "$*: $$(tail -n 1 $<.log)"
