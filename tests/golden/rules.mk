# Golden tests: golden_test.c says how to add one.
GOLDEN := $(B)/tests/golden/golden

$(GOLDEN): $(call objects,tests/golden/golden_test.c tests/unit/main.c) $(B)/obj/libevtc.a
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(CHECK_LIBS) -lm -ldl

.PHONY: test-golden update-golden test-names
test-golden: $(GOLDEN)
	@$<

update-golden: $(GOLDEN)
	@EVT_UPDATE_GOLDEN=1 $<

test-names: all
	EVT_BUILD=$(abspath $(B)) $(PYTHON) -m pytest tests/golden
