# The tests and the linters. A folder with a rules.mk brings its own targets.
PYTHON       ?= $(B)/venv/bin/python
CLANG_FORMAT ?= clang-format-14
CLANG_TIDY   ?= clang-tidy-14
JOBS         ?= $(shell nproc)

PYTEST     = EVT_BUILD="$(abspath $(B))" CC="$(CC)" CFLAGS="$(CFLAGS)" LDFLAGS="$(LDFLAGS)" \
             NVCC="$(NVCC)" $(PYTHON) -m pytest
CHECK_LIBS = $(shell pkg-config --libs --static check)

C_FILES    := $(wildcard $(foreach folder,$(SOURCE_DIRS) runtime/* runtime/include/evt tests/* examples/*, \
                           $(folder)/*.[ch] $(folder)/*.cu))
C_FILES    := $(filter-out examples/%.cu %.evt.h,$(C_FILES))
NEEDS_CUDA := runtime/gpu/% tests/bench/% tests/mock/%_test.c tests/mock/mock_cuda.c
C_SOURCES  := $(filter-out $(if $(CUDA),,$(NEEDS_CUDA)) examples/%,$(filter %.c,$(C_FILES)))

$(call objects,tests/*/*.c): | $(GENERATED)

# ---- Everything ----

# `test` runs PARTS on a sample of their cases, which conftest.py draws. SLOW_PARTS build or analyse
# all the C again. In both, the slowest come first, so that the short ones fill the gaps.
PARTS      := test-toolchain test-kernels test-command test-unit test-cutlass test-mutation \
              test-names test-probes test-golden test-plans lint-format lint-python
SLOW_PARTS := test-sanitized test-warnings lint-tidy

# On every core, unless a -jN says how many.
IN_PARALLEL = --output-sync=target $(if $(filter -j1 --jobserver%,$(MAKEFLAGS)),,-j$(JOBS))

.PHONY: test test-all have-python
test: | have-python
	$(MAKE) $(IN_PARALLEL) all
	$(MAKE) $(IN_PARALLEL) EVT_CASES=quick $(PARTS)
	@echo "The quick tests passed$(if $(CUDA),,; those that need nvcc were skipped)."

test-all: | have-python $(filter test,$(MAKECMDGOALS))
	$(MAKE) $(IN_PARALLEL) all
	$(MAKE) $(IN_PARALLEL) $(SLOW_PARTS) $(PARTS)
	@echo "All tests passed$(if $(CUDA),,; those that need nvcc were skipped)."

have-python: | $(AFTER_SETUP)
	@$(PYTHON) -c 'import numpy, pytest' 2>/dev/null || { \
	    echo "$(PYTHON) lacks pytest or NumPy: run 'make setup', or set PYTHON." >&2; false; }

test-kernels test-mutation test-toolchain test-names test-command test-probes test-ptxas \
test-sanitized test-gpu-kernels test-gpu-probes test-gpu-examples test-gpu-packing \
test-gpu-stress lint-python: | have-python

# The benchmark needs PyTorch, which the tests' environment does not have.
ifeq ($(origin PYTHON),file)
bench: PYTHON = python3
endif

# ---- Unit tests: each *_test.c of tests/unit is one Check program ----

UNIT_TESTS := $(patsubst tests/unit/%.c,$(B)/tests/%,$(wildcard tests/unit/*_test.c))

$(B)/tests/%_test: $(B)/obj/tests/unit/%_test.o $(B)/obj/tests/unit/main.o $(B)/obj/libevtc.a \
                   $(B)/lib/libevt-sim.a
	@mkdir -p $(@D)
	$(call say,LINK)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(CHECK_LIBS) -lm -ldl -lpthread

.PHONY: test-unit test-command
test-unit: $(UNIT_TESTS)
	$(call say,TEST)
	set -e; for test in $(UNIT_TESTS); do $$test; done

test-command: all
	$(call say,TEST)
	$(PYTEST) tests/command

# ---- Other builds, each in a folder of its own ----

SANITIZERS := -fsanitize=address,undefined -fno-sanitize-recover=all

.PHONY: test-sanitized test-warnings test-warnings-gcc test-warnings-clang every-object
# The options ride in CC, so that the kernels that `evtc run` builds get them too. A sanitizer's
# usual exit status, 1, would pass for that of a refused program.
test-sanitized: | $(AFTER_SETUP)
	ASAN_OPTIONS=exitcode=99 UBSAN_OPTIONS=exitcode=99:print_stacktrace=1 \
	    $(MAKE) B=$(B)/sanitized PYTHON="$(PYTHON)" CC="gcc $(SANITIZERS)" CFLAGS="-O1 -g" \
	    EVT_CASES= test-command test-unit test-golden

# The two compilers evaluate arguments in opposite orders, which must not show in evtc's output.
test-warnings: test-warnings-gcc test-warnings-clang
	set -e; for program in $(wildcard examples/*.evt tests/golden/output/*.evt); do \
	    for cc in gcc clang; do $(B)/$$cc/evtc $$program -o - >$(B)/$$cc/output.cu; done; \
	    diff -u $(B)/gcc/output.cu $(B)/clang/output.cu; \
	    for cc in gcc clang; do $(B)/$$cc/evtc grad $$program >$(B)/$$cc/grad.evt 2>&1 || :; done; \
	    diff -u $(B)/gcc/grad.evt $(B)/clang/grad.evt; done
test-warnings-gcc test-warnings-clang: test-warnings-%: | $(AFTER_SETUP)
	$(MAKE) B=$(B)/$* CC=$* CFLAGS="-O2 -Werror" every-object $(B)/$*/evtc test-golden

every-object: $(call objects,$(C_SOURCES))

# ---- On a Hopper GPU ----

.PHONY: gpu-build test-gpu test-gpu-short test-gpu-packing
gpu-build: all gpu-probes

AS_BUILT := --keep-going --assume-old=all --assume-old=gpu-probes

# PREBUILT=1 takes what gpu-build made on another machine as it is. The kernel and stress tests
# each fill the cores and much of the GPU's memory, so they run alone.
test-gpu: | $(AFTER_SETUP)
	@$(if $(CUDA),,echo "The GPU tests need nvcc: put it on the PATH, or set NVCC." >&2; false)
	$(if $(PREBUILT),,$(MAKE) $(IN_PARALLEL) gpu-build)
	$(MAKE) -j1 $(AS_BUILT) test-gpu-short test-gpu-kernels test-gpu-stress

test-gpu-short:
	$(MAKE) -j4 --output-sync=target $(AS_BUILT) \
	    test-gpu-examples test-gpu-projects test-gpu-packing test-gpu-probes

test-gpu-packing: all
	$(call say,TEST)
	EVT_ON=gpu $(PYTEST) tests/command/test_packing_library.py

# ---- Lint ----

.PHONY: lint lint-c lint-format lint-tidy lint-python tidy-every-file
lint: lint-c lint-python
lint-c: lint-format lint-tidy

# Other versions lay code out differently and have other checks, so they cannot stand in.
lint-format: | $(AFTER_SETUP)
	$(call say,FORMAT,$(words $(C_FILES)) files of C)
	if command -v $(CLANG_FORMAT) >/dev/null; then $(CLANG_FORMAT) --dry-run --Werror $(C_FILES); \
	else echo "Skipped $@: it needs $(CLANG_FORMAT)."; fi

lint-tidy: | $(AFTER_SETUP)
	if command -v $(CLANG_TIDY) >/dev/null; then $(MAKE) $(IN_PARALLEL) tidy-every-file; \
	else echo "Skipped $@: it needs $(CLANG_TIDY)."; fi

tidy-every-file: $(C_SOURCES:%.c=$(B)/lint/%.tidy)

# At its default of 225000 nodes a function, the analyser alone would take longer than the tests.
TIDY_FLAGS := -fno-caret-diagnostics -Xclang -analyzer-config -Xclang max-nodes=30000

# One file a process: the analyser of version 14 carries state from one file into the next.
# The object stands for the headers that the file includes.
$(B)/lint/%.tidy: %.c $(B)/obj/%.o .clang-tidy
	@mkdir -p $(@D)
	$(call say,TIDY,$<)
	$(CLANG_TIDY) --quiet $< -- $(C_FLAGS) $(TIDY_FLAGS)
	@touch $@

lint-python:
	$(call say,LINT,Python)
	$(PYTHON) -m ruff check --quiet --cache-dir $(B)/lint/ruff
	$(PYTHON) -m ruff format --quiet --diff --cache-dir $(B)/lint/ruff
	$(PYTHON) -m mypy --no-error-summary --cache-dir $(B)/lint/mypy

include $(wildcard tests/*/rules.mk)
