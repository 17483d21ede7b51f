# libFuzzer on the compiler and on the .npy reader, under ASan and UBSan. `fuzz` runs each for
# FUZZ_SECONDS and keeps its corpus; `test-fuzz` makes a few runs from the seeds, always the same.
FUZZ_SECONDS ?= 1200
FUZZERS      := compiler npy
FUZZ         := $(B)/fuzz

SEEDS_compiler = $(wildcard examples/*.evt tests/*/*/*.evt)
SEEDS_npy      = $(wildcard tests/command/golden/n8_*.npy)
RUNS_compiler := 1500
RUNS_npy      := 50000

# Tracing comparisons would halve the compiler's speed, and the mutator knows the words already.
FUZZ_CC := clang $(SANITIZERS) -fsanitize=fuzzer-no-link -fno-sanitize-coverage=trace-cmp

SLOW_PARTS += test-fuzz
.PHONY: fuzzers fuzz test-fuzz $(FUZZERS:%=fuzz-%) $(FUZZERS:%=test-fuzz-%)
fuzzers: | $(AFTER_SETUP)
	$(MAKE) B=$(FUZZ) CC="$(FUZZ_CC)" CFLAGS="-O1 -g" $(FUZZERS:%=$(FUZZ)/%-fuzzer)

$(B)/compiler-fuzzer: $(B)/obj/tests/fuzz/mutator.o
$(B)/%-fuzzer: $(B)/obj/tests/fuzz/%.o $(B)/obj/libevtc.a
	$(call say,LINK)
	$(CC) -fsanitize=fuzzer $(LDFLAGS) -o $@ $(filter %.o,$^) $(filter %.a,$^) -lm -ldl -lpthread

# An input that fails is saved in $(FUZZ). Give it to the fuzzer as its argument to see it again.
comma := ,
run_fuzzer = $(FUZZ)/$*-fuzzer -seed_inputs=$(subst $() ,$(comma),$(SEEDS_$*)) \
             -dict=tests/fuzz/$*.dict -max_len=4096 -timeout=60 -close_fd_mask=2 \
             -artifact_prefix=$(FUZZ)/$*-

fuzz: $(FUZZERS:%=fuzz-%)
$(FUZZERS:%=fuzz-%): fuzz-%: fuzzers
	mkdir -p $(FUZZ)/$*-corpus
	$(run_fuzzer) -max_total_time=$(FUZZ_SECONDS) -print_final_stats=1 $(FUZZ)/$*-corpus

test-fuzz: $(FUZZERS:%=test-fuzz-%)
$(FUZZERS:%=test-fuzz-%): test-fuzz-%: fuzzers
	$(call say,TEST)
	$(run_fuzzer) -seed=1 -runs=$(RUNS_$*) -use_cmp=0 -use_memmem=0 >$(FUZZ)/$*.log 2>&1 || \
	    { tail -n 60 $(FUZZ)/$*.log; false; }
