# The benchmark. `make bench-build` needs the CUDA Toolkit but no GPU; `make bench` needs a GPU and
# PyTorch. For tuning, put more files named KERNEL.LABEL.evt in $(B)/bench: they race too.
# A first line such as `# evtc --target sm_80` gives a file's options.
BENCH         := $(B)/bench
BENCH_SOURCES := $(notdir $(wildcard tests/bench/kernels/*.evt $(BENCH)/*.evt))
BENCH_KERNELS := $(foreach suffix,h so,$(BENCH_SOURCES:%.evt=$(BENCH)/%.$(suffix)))
PYTHON        ?= python3

options_of = $$(sed -n '1s/^. evtc //p' $(1))
# A kernel for sm_80 is assembled for the Hopper card that it races on.
gencode_of = $$(grep -q -- '--target[ =]sm_80' $(1) && echo -gencode=arch=compute_80,code=sm_90 \
                                                    || echo $(GENCODE))

.PHONY: bench bench-build
bench: bench-build
	$(PYTHON) tests/bench/bench.py --dir $(BENCH) $(BENCH_FLAGS)

ifeq ($(CUDA),)
bench-build:
	@echo "The benchmark needs the CUDA Toolkit: put nvcc on the PATH, or set NVCC." >&2; false
else
bench-build: $(BENCH_KERNELS) $(BENCH)/cublaslt.h $(BENCH)/cublaslt.so
endif

# Stripped, and with the shared cudart that PyTorch has already loaded, each stays small.
LINK_KERNEL = $(NVCC) -shared -cudart shared \
              -Xlinker -s,-Bsymbolic,--no-undefined,-rpath,$(CUDA)/lib64

# Runs the command $(2), and notes its wall time in the file $(1).
timed = began=$$(date +%s.%N) && $(2) && \
        awk "BEGIN { print $$(date +%s.%N) - $$began }" >$(1)

vpath %.evt tests/bench/kernels $(BENCH)
$(BENCH)/%.o $(BENCH)/%.h: %.evt $(B)/evtc $(HEADERS)
	@mkdir -p $(@D)
	$(call say,NVCC,$(BENCH)/$*.o)
	$(call timed,$(BENCH)/$*.seconds, \
	    $(B)/evtc $< $(call options_of,$<) -o $(BENCH)/$*.cu --header $(BENCH)/$*.h && \
	    $(NVCC) $(call gencode_of,$<) -O3 -I$(B)/include -Xcompiler -fPIC \
	        -c -o $(BENCH)/$*.o $(BENCH)/$*.cu)

$(BENCH)/%.so: $(BENCH)/%.o $(B)/lib/libevt.a
	$(LINK_KERNEL) -o $@ $^

$(BENCH)/cublaslt.h: tests/bench/cublaslt.h
	install -D -m 644 $< $@

$(BENCH)/cublaslt.so: tests/bench/cublaslt.c tests/bench/cublaslt.h runtime/include/evt.h
	@mkdir -p $(@D)
	$(CC) $(C_FLAGS) -fPIC $(CFLAGS) $(LDFLAGS) -shared -o $@ $< \
	    -L$(CUDA)/lib64 -L$(CUDA)/lib -lcublasLt -Wl,-rpath,$(CUDA)/lib64
