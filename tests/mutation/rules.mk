# To add a kernel to the mutation test, put its file in tests/mutation/kernels.
.PHONY: test-mutation
test-mutation: all
	EVT_BUILD=$(abspath $(B)) $(PYTHON) -m pytest tests/mutation
	$(PYTHON) tests/mutation/mutate.py $(B)/evtc $(B)/mutation $(MUTATE)
