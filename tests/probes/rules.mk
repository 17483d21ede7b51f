# The probes hold the simulator to the hardware. test-probes checks the simulator's side alone,
# gpu-probes builds both sides (it needs nvcc, but no GPU), and test-gpu-probes compares them.
PROBES       := $(B)/probes
PROBE_SOURCE := tests/probes/probes.cu
PROBE_INPUTS := $(PROBE_SOURCE) tests/probes/tensor_cores.h $(PROBES)/primitives.h $(HEADERS)

$(PROBES)/print_primitives: $(B)/obj/tests/probes/print_primitives.o $(B)/obj/libevtc.a
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ -lm

$(PROBES)/primitives.h: $(PROBES)/print_primitives
	$< >$@

$(PROBES)/simulator: $(PROBE_INPUTS) $(B)/lib/libevt-sim.a
	$(CC) $(C_FLAGS) -I$(PROBES) $(CFLAGS) $(LDFLAGS) -o $@ -x c $(PROBE_SOURCE) -x none \
	    $(B)/lib/libevt-sim.a -lm

$(PROBES)/gpu: $(PROBE_INPUTS) $(B)/lib/libevt.a
	$(NVCC) $(GENCODE) -O3 -I$(B)/include -I$(PROBES) -o $@ $(PROBE_SOURCE) $(B)/lib/libevt.a

.PHONY: test-probes gpu-probes test-gpu-probes
test-probes: $(PROBES)/simulator
	EVT_BUILD=$(abspath $(B)) $(PYTHON) -m pytest tests/probes

gpu-probes: $(PROBES)/simulator $(PROBES)/gpu

test-gpu-probes: gpu-probes
	$(PYTHON) tests/probes/compare.py $(PROBES)/simulator $(PROBES)/gpu
