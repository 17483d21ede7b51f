# To add a kernel to the mutation test, put its file in tests/mutation/kernels.
ifeq ($(EVT_CASES),quick)
MUTATE ?= tests/mutation/kernels/residual.evt tests/mutation/kernels/sm_80.evt
endif

.PHONY: test-mutation
test-mutation: all
	$(call say,TEST)
	$(PYTHON) tests/mutation/mutate.py $(B)/evtc $(B)/mutation $(MUTATE)
