# Benchmarks: every tests/bench/bench_*.c, then every bench_*.py. Any other C file there is shared
# by the programs. ONLY="WORD..." keeps the programs whose path holds one of the words, and
# CASES="WORD..." is passed to each, which then runs the cases whose names hold one.

only_benches = $(call only,$(sort $(wildcard tests/bench/bench_*.$(1))))
C_BENCHES := $(patsubst %.c,$(BUILD)/%,$(call only_benches,c))
PYTHON_BENCHES := $(call only_benches,py)
BENCH_SHARED := $(filter-out tests/bench/bench_%,$(wildcard tests/bench/*.c))
# The Python benchmarks start these.
BENCH_PROGRAMS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/bench/programs/*.c))

.SECONDEXPANSION:
$(C_BENCHES) $(BENCH_PROGRAMS): $(BUILD)/%: $(BUILD)/obj/%.o $(call objects_of,$(BENCH_SHARED)) $$(TEST_ARCHIVES)
	$(call link_program,$(CMOCKA_LIBS))

# The tests build the benchmarks, so that no change can break one unseen.
test: $(C_BENCHES) $(BENCH_PROGRAMS)

# Only one benchmark needs NIXL. It requires PyTorch for CUDA, which that one does without.
NIXL_VERSION := 1.5.1
NIXL := $(abspath $(DEPS))/nixl-$(NIXL_VERSION)
$(NIXL)/nixl_cu12: | venv
	$(Q)$(VENV_PYTHON) -m pip install --quiet --disable-pip-version-check --no-deps \
		--target $(NIXL) nixl-cu12==$(NIXL_VERSION)
bench: $(if $(filter %/bench_headline.py,$(PYTHON_BENCHES)),$(NIXL)/nixl_cu12)

.PHONY: bench
bench: $(C_BENCHES) $(PROGRAMS) $(if $(PYTHON_BENCHES),python-ready $(BENCH_PROGRAMS))
	@export PATH="$(abspath $(BUILD)/bin):$$PATH" BUILD="$(abspath $(BUILD))" \
		PYTHONPATH="$(abspath $(BUILD)/python):$(NIXL)"; status=0; \
	for program in $(C_BENCHES); do $$program $(CASES) || status=1; done; \
	for script in $(PYTHON_BENCHES); do $(VENV_PYTHON) $$script $(CASES) || status=1; done; \
	exit $$status
