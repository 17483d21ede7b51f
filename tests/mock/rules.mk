# The GPU runtime against a mock of CUDA. It needs the Toolkit's headers, but no GPU.
ifneq ($(CUDA),)
$(B)/tests/mock/launch: $(call objects,tests/mock/launch_test.c tests/mock/mock_cuda.c \
                          tests/unit/main.c runtime/host/*.c runtime/gpu/launch.c \
                          runtime/gpu/context.c runtime/gpu/driver.c runtime/gpu/tensor_map.c \
                          runtime/gpu/cuda_status.c)
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(CHECK_LIBS) -lm -lpthread

$(B)/tests/mock/timing: $(call objects,tests/mock/timing_test.c tests/unit/main.c \
                          runtime/host/error.c runtime/gpu/timing.c runtime/gpu/cuda_status.c \
                          tests/mock/mock_cuda.c)
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(CHECK_LIBS) -lm -lpthread

.PHONY: test-mock
test-unit: test-mock
test-mock: $(B)/tests/mock/launch $(B)/tests/mock/timing
	@set -e; for test in $^; do $$test; done

# Threads share what the runtime remembers of kernels and of the driver.
PARTS += test-threads
.PHONY: test-threads
test-threads: | $(AFTER_SETUP)
	$(MAKE) B=$(B)/threads CC="gcc -fsanitize=thread" CFLAGS="-O1 -g" $(B)/threads/tests/mock/launch
	$(call say,TEST)
	TSAN_OPTIONS=halt_on_error=1 $(B)/threads/tests/mock/launch
endif
