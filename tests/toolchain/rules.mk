# evtc among other tools: nvcc and ptxas, make install, pkg-config, and the commands in the docs.
.PHONY: test-toolchain test-gpu-examples
test-toolchain: all
	$(call say,TEST)
	$(PYTEST) tests/toolchain

test-gpu-examples: all
	$(call say,TEST)
	EVT_ON=gpu $(PYTEST) tests/toolchain/test_examples.py -k reference
