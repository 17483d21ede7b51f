# To add a kernel to the mutation test, put its file in tests/mutation/kernels.
.PHONY: test-mutation
test-mutation: all
	$(call say,TEST)
	$(PYTHON) tests/mutation/mutate.py $(B)/evtc $(B)/mutation $(MUTATE)
