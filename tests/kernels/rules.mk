# Compiled kernels against NumPy: the same tests on the simulator and on a Hopper GPU.
# test-ptxas only builds the GPU's side, so it needs nvcc but no GPU.
.PHONY: test-kernels test-gpu-kernels test-gpu-stress test-ptxas compare
test-kernels: all
	$(call say,TEST)
	EVT_ON=sim $(PYTEST) tests/kernels

test-gpu-kernels: all
	$(call say,TEST)
	EVT_ON=gpu $(PYTEST) -rfEs tests/kernels --ignore=tests/kernels/test_stress.py

test-gpu-stress: all
	$(call say,TEST)
	EVT_ON=gpu $(PYTEST) tests/kernels/test_stress.py

test-ptxas: all
	$(call say,TEST)
	EVT_ON=gpu $(PYTEST) tests/kernels -k test_ptxas

# OLD is another checkout's build folder.
compare: all | have-python
	EVT_BUILD="$(abspath $(B))" NVCC="$(NVCC)" \
	    $(PYTHON) tests/kernels/compare_builds.py $(COMPARE_FLAGS) $(OLD)
