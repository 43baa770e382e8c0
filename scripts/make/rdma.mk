# `make test-rdma` installs Barge, and runs tests/rdma in an emulated machine with Soft-RoCE, which
# sees nothing of the build but the installed tree and the Python package. It needs root and QEMU.
# A daemon of the released commit is tried as a peer, where the checkout has that history.
# ARGS goes to pytest.

RDMA_PREFIX := $(abspath $(BUILD))/rdma/prefix
RDMA_KERNEL ?= $(BUILD)/rdma/kernel
RDMA_DATA := $(realpath $(or $(BARGE_TEST_DATA),../shared/data))

.PHONY: test-rdma
test-rdma: all $(STAGE)/barged $(STAGE)/barge python-ready released $$(CUDA_SIM)
	@rm -rf $(RDMA_PREFIX)
	@scripts/install.sh $(RDMA_PREFIX) $(BUILD) $(VERSION) $(BUNDLE_FROM) $(CC) $(DEP_CFLAGS)
	@python=$$(realpath $(dir $(VENV_PYTHON)))/$(notdir $(VENV_PYTHON)); \
	scripts/soft-roce.sh $(RDMA_KERNEL) $(RDMA_PREFIX) $(PYTHON_BUILD) tests conf $(RDMA_DATA) \
		$(if $(CUDA_SIM),$(dir $(CUDA_SIM))) $(realpath $(RELEASED)) \
		$$($$python -c 'import sys; print(sys.prefix, sys.base_prefix)') -- \
		env PATH=$(RDMA_PREFIX)/bin:/usr/sbin:/usr/bin RELEASED=$(realpath $(RELEASED)) \
		PYTHONPATH=$(abspath $(PYTHON_BUILD)):$(abspath tests/python) \
		BARGE_CUDA_DRIVER=$(abspath $(CUDA_SIM)) BARGE_TEST_DATA=$(RDMA_DATA) \
		PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 $$python -m pytest -p pytest_timeout -p no:cacheprovider \
		--confcutdir=$(abspath tests) --timeout=300 -q -ra $(abspath tests/rdma) $(ARGS)
