# The tests. Each file of tests/unit is one Check program.
CHECK_LIBS = $(shell pkg-config --libs --static check)
UNIT_TESTS := $(patsubst tests/unit/%.c,$(B)/tests/%,$(wildcard tests/unit/*_test.c))

$(call objects,tests/*/*.c): | $(GENERATED)

$(B)/tests/%_test: $(B)/obj/tests/unit/%_test.o $(B)/obj/tests/unit/main.o $(B)/obj/libevtc.a \
                   $(B)/lib/libevt-sim.a
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(CHECK_LIBS) -lm -ldl

.PHONY: test-unit
test-unit: $(UNIT_TESTS)
	@set -e; for test in $(UNIT_TESTS); do $$test; done

-include $(wildcard tests/*/rules.mk)
