# The benchmark. `make bench-build` needs the CUDA Toolkit but no GPU; `make bench` needs a GPU and
# PyTorch. For tuning, put more files named KERNEL.LABEL.evt in $(B)/bench: they race too.
BENCH         := $(B)/bench
BENCH_SOURCES := $(notdir $(wildcard tests/bench/kernels/*.evt $(BENCH)/*.evt))
BENCH_KERNELS := $(foreach suffix,h so,$(BENCH_SOURCES:%.evt=$(BENCH)/%.$(suffix)))
PYTHON        ?= python3

.PHONY: bench bench-build
bench: bench-build
	$(PYTHON) tests/bench/bench.py --dir $(BENCH) $(BENCH_FLAGS)

ifeq ($(CUDA),)
bench-build:
	@echo "The benchmark needs the CUDA Toolkit: put nvcc on the PATH, or set NVCC." >&2; false
else
bench-build: $(BENCH_KERNELS) $(BENCH)/cublaslt.h $(BENCH)/cublaslt.so
endif

$(BENCH)/%.cu $(BENCH)/%.h: tests/bench/kernels/%.evt $(B)/evtc
	@mkdir -p $(@D)
	$(B)/evtc $< -o $(BENCH)/$*.cu --header $(BENCH)/$*.h

$(BENCH)/%.cu $(BENCH)/%.h: $(BENCH)/%.evt $(B)/evtc
	$(B)/evtc $< -o $(BENCH)/$*.cu --header $(BENCH)/$*.h

# Stripped, and with the shared cudart that PyTorch has already loaded, each stays small.
$(BENCH)/%.so: $(BENCH)/%.cu $(HEADERS) $(B)/lib/libevt.a
	$(NVCC) $(GENCODE) -O3 -I$(B)/include -shared -cudart shared -Xcompiler -fPIC \
	    -Xlinker -s,-Bsymbolic,--no-undefined,-rpath,$(CUDA)/lib64 -o $@ $< $(B)/lib/libevt.a

$(BENCH)/cublaslt.h: tests/bench/cublaslt.h
	install -D -m 644 $< $@

$(BENCH)/cublaslt.so: tests/bench/cublaslt.c tests/bench/cublaslt.h runtime/include/evt.h
	@mkdir -p $(@D)
	$(CC) $(C_FLAGS) -fPIC $(CFLAGS) $(LDFLAGS) -shared -o $@ $< \
	    -L$(CUDA)/lib64 -L$(CUDA)/lib -lcublasLt -Wl,-rpath,$(CUDA)/lib64
