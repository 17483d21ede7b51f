# The Python package, installed from a wheel of this build, and the examples that use it.
WHEELS := $(B)/python/wheels
SITE   := $(B)/python/site

# PyPI's PyTorch brings gigabytes of CUDA with it, so the tests take conda-forge's for the CPU.
TORCH_ENV := $(B)/python/torch
ifneq ($(shell command -v micromamba),)
TORCH_PYTHON ?= $(TORCH_ENV)/bin/python
endif

$(TORCH_ENV)/bin/python: tests/python/requirements.txt examples/llama/requirements.txt \
                         | $(AFTER_SETUP)
	$(call say,INSTALL,PyTorch in $(TORCH_ENV))
	rm -rf $(TORCH_ENV)
	micromamba create --quiet --yes --prefix $(abspath $(TORCH_ENV)) --override-channels \
	    --channel conda-forge python=3.12 pytorch-cpu=2.10.0 pip
	$@ -m pip install --quiet --root-user-action=ignore -r $< || { rm -rf $(TORCH_ENV); false; }
	touch $@

PACKER := compressed-tensors==0.21.0

.PHONY: python-package pytorch-package test-python test-pytorch test-smollm test-backend
python-package: all | have-python
	$(call say,WHEEL,$(WHEELS))
	rm -rf $(WHEELS) $(SITE)
	B="$(B)" $(PYTHON) -m pip wheel --quiet --no-deps --no-build-isolation -w $(WHEELS) .
	$(PYTHON) -m pip install --quiet --no-deps --no-index --target $(SITE) $(WHEELS)/*.whl

PARTS += test-python test-pytorch
test-python: python-package
	$(call say,TEST)
	PYTHONPATH="$(abspath $(SITE))" $(PYTEST) tests/python --ignore tests/python/pytorch

WITH_TORCH = $(if $(TORCH_PYTHON),PYTHONPATH="$(abspath $(SITE))" $(TORCH_PYTHON) $(1), \
               echo "Skipped $@: it needs micromamba, or TORCH_PYTHON naming a Python with PyTorch.")

pytorch-package: python-package $(filter $(TORCH_ENV)/%,$(TORCH_PYTHON))

test-pytorch: pytorch-package
	$(call say,TEST)
	$(call WITH_TORCH,-m pytest tests/python/pytorch)

# Not part of `make test-all`: it downloads the model.
test-smollm: pytorch-package
	$(call say,TEST)
	$(call WITH_TORCH,examples/llama/fused_model.py)
	$(call WITH_TORCH,-m pip install --quiet --root-user-action=ignore $(PACKER))
	$(call WITH_TORCH,tests/python/int4_model.py --layers 4)

# Nor is this: it downloads four models, and takes 300 random functions where test-pytorch takes 12.
test-backend: export EVT_FUNCTIONS ?= 0:300
test-backend: pytorch-package
	$(call say,TEST)
	$(call WITH_TORCH,-m pytest tests/python/pytorch/test_backend_random.py)
	$(call WITH_TORCH,tests/python/backend_models.py)
