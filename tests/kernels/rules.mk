# Compiled kernels against NumPy: the same tests on the simulator and on a Hopper GPU.
# test-ptxas only builds the GPU's side, so it needs nvcc but no GPU.
KERNEL_TESTS = EVT_BUILD=$(abspath $(B)) CC="$(CC)" CFLAGS="$(CFLAGS)" NVCC="$(NVCC)" \
               $(PYTHON) -m pytest -rfEs tests/kernels

.PHONY: test-kernels test-gpu-kernels test-ptxas
test-kernels: all
	EVT_ON=sim $(KERNEL_TESTS)

test-gpu-kernels: all
	EVT_ON=gpu $(KERNEL_TESTS)

test-ptxas: all
	EVT_ON=gpu $(KERNEL_TESTS) -k test_ptxas
