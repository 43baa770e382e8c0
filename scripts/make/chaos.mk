# Seeded faults against real daemons and clients, and an audit of every table. `make test` has a
# short run of it.

FAULTS ?= 1000
SEED ?= 1

.PHONY: chaos
chaos: python-ready
	@$(RUN_PYTHON) tests/python/service/chaos.py --faults $(FAULTS) --seed $(SEED)
