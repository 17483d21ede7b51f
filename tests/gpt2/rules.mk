# examples/gpt2, end to end. Not in `make test-all`: it installs PyTorch and downloads the model.
# With EVT_GPT2_DIR naming files that fetch.py has already written, it does neither.
GPT2_VENV := $(B)/gpt2-venv

$(GPT2_VENV)/installed: examples/gpt2/requirements.txt | $(AFTER_SETUP)
	python3 -m venv $(GPT2_VENV)
	$(GPT2_VENV)/bin/pip install --quiet -r $< pytest
	touch $@

.PHONY: test-gpt2
test-gpt2: all $(if $(EVT_GPT2_DIR),,$(GPT2_VENV)/installed)
	EVT_BUILD=$(abspath $(B)) EVT_GPT2_FETCH=1 \
	    $(if $(EVT_GPT2_DIR),,$(GPT2_VENV)/bin/)pytest -s tests/gpt2
