# barge.dask under Dask's own tests, and with the oldest Dask and pandas that it takes.

DASK_SUITE := $(addprefix dask.dataframe.tests.test_,shuffle multi merge_column_and_index groupby) \
	$(addprefix dask.dataframe.dask_expr.tests.test_,shuffle merge groupby partitioning_knowledge)

# ONE_IN=N runs a fixed sample, of one case in N.
.PHONY: test-dask-suite test-dask-oldest test-dask
test-dask-suite: python-ready
	@$(RUN_PYTHON) -m pytest -n 2 -q -c /dev/null --rootdir $(BUILD) --noconftest --timeout 300 \
		-W ignore::pytest.PytestUnknownMarkWarning --disable-warnings -p no:cacheprovider \
		-p support.dask_suite --one-in $(or $(ONE_IN),1) --pyargs $(DASK_SUITE) $(ARGS)

# These few packages lie in front of the venv's.
OLDEST_DASK_LIST := tests/python/engines/oldest-dask.txt
OLDEST_DASK := $(abspath $(DEPS))/oldest-dask-$(firstword $(shell cksum <$(OLDEST_DASK_LIST)))
$(OLDEST_DASK): | venv
	@draft=$$(mktemp -d $@.XXXXXX) && $(VENV_PYTHON) -m pip install --quiet --no-deps \
		--disable-pip-version-check --target $$draft --requirement $(OLDEST_DASK_LIST) && \
		mv -T $$draft $@

OLDEST_DASK_TESTS := $(addprefix tests/python/engines/test_dask,.py _setting.py _faults.py) \
	--dist loadfile
test-dask-oldest: $(OLDEST_DASK)
	@$(MAKE) test-python PYTHON_FIRST=$(OLDEST_DASK) ARGS='$(or $(ARGS),$(OLDEST_DASK_TESTS))'

# The part of both for which CI has time.
OLDEST_DASK_PART := tests/python/engines/test_dask_setting.py \
	$(addprefix tests/python/engines/test_dask_faults.py::test_a_,killed_worker_reruns_only_its_own_tasks \
	long_query_survives chain_holds_two_shuffles_at_most_and_then_none) --dist loadfile
test-dask:
	@$(MAKE) test-dask-suite ONE_IN=30
	@$(MAKE) test-dask-oldest ARGS='$(OLDEST_DASK_PART)'
