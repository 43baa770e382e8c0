# The Python package, its tests and its lint. Every C file in src/python/ext is part of the
# extension, and every file in src/python/barge is part of the package.

PYTHON_BUILD := $(BUILD)/python
PYTHON_EXTENSION := $(PYTHON_BUILD)/barge/_barge.abi3.so
PYTHON_OBJECTS := $(call objects_of,$(call sources_in,src/python/ext))
PYTHON_FILES := $(patsubst src/python/%,$(PYTHON_BUILD)/%, \
	$(shell find src/python/barge -name '*.py' -o -name '*.pyi' -o -name py.typed))

# The extension keeps to the stable ABI, so it runs on any Python from 3.11, whichever built it.
PYTHON_INCLUDE ?= $(shell $(PYTHON) -c 'import sysconfig; print(sysconfig.get_path("include"))')
PYTHON_CPPFLAGS = -isystem $(PYTHON_INCLUDE)

$(PYTHON_OBJECTS): ALL_CPPFLAGS += $(PYTHON_CPPFLAGS)

# The library's threads and deleters may outlive the module, so it is never unloaded.
$(PYTHON_EXTENSION): $(PYTHON_OBJECTS) $(CLI_ARCHIVE) $(LIB_ARCHIVE)
	@mkdir -p $(@D)
	$(Q)$(CC) -shared $(ALL_LDFLAGS) -Wl,-z,nodelete -Wl,--exclude-libs,ALL $^ $(SYSTEM_LIBS) -o $@

$(PYTHON_FILES): $(PYTHON_BUILD)/%: src/python/%
	@mkdir -p $(@D)
	$(Q)cp $< $@

.PHONY: python
python: $(PYTHON_EXTENSION) $(PYTHON_FILES)

# The venv holds every tests/python/requirements*.txt. Its stamp is named for their content, so that
# checkouts can share it. VENV_PYTHON=python3 uses that interpreter as it is.
REQUIREMENTS := $(sort $(wildcard tests/python/requirements*.txt))
ifeq ($(origin VENV_PYTHON),undefined)
VENV_PYTHON := $(abspath $(DEPS))/venv/bin/python
VENV := $(DEPS)/venv/.installed-$(TORCH)$(firstword $(shell cat /dev/null $(REQUIREMENTS) | cksum))
$(VENV):
	@TORCH=$(TORCH) scripts/setup-venv.sh $(DEPS) $(PYTHON) $(REQUIREMENTS)
	@touch $@
endif

.PHONY: venv
venv: $(VENV)

# Runs Python with the built package and programs. A rule that uses it depends on `python-ready`.
RUN_PYTHON = PATH="$(abspath $(BUILD)/bin):$$PATH" BUILD="$(abspath $(BUILD))" \
	PYTHONPATH="$(PYTHON_FIRST:%=%:)$(abspath $(PYTHON_BUILD)):$(abspath tests/python)" $(VENV_PYTHON)

.PHONY: python-ready test-python lint-python
python-ready: python venv $(PROGRAMS) $(BUILD)/tests/disk_faults.so

$(BUILD)/tests/disk_faults.so: $(BUILD)/obj/tests/support/disk_faults/disk_faults.o
	@mkdir -p $(@D)
	$(Q)$(CC) -shared $< $(SYSTEM_LIBS) -o $@

# Tests spend much of their time waiting for daemons, so three at once keep two cores busy.
PYTEST = $(RUN_PYTHON) -m pytest -n 3 --dist worksteal

# ARGS="-k sparse -n 0" passes arguments to pytest.
test: test-python
test-python: python-ready $(LIB_SHARED) $$(CUDA_SIM)
	@CUDA_SIM="$(abspath $(CUDA_SIM))" DEP_CFLAGS="$(DEP_CFLAGS)" DEP_LDFLAGS="$(DEP_LDFLAGS)" \
		$(PYTEST) $(ARGS)

lint-python: venv
	$(Q)$(VENV_PYTHON) -m ruff check --quiet .
	$(Q)$(VENV_PYTHON) -m ruff format --quiet --check .
	$(Q)$(VENV_PYTHON) -m mypy
