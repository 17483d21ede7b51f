# `evtc grad` against PyTorch's autograd. EVT_RANDOM_SEED and EVT_RANDOM_COUNT choose the programs.
.PHONY: test-gradients
PARTS += test-gradients
test-gradients: pytorch-package
	$(call say,TEST)
	export EVT_BUILD="$(abspath $(B))" CC="$(CC)"; $(call WITH_TORCH,-m pytest tests/gradients)
