# Golden tests: golden_test.c says how to add one.
GOLDEN := $(B)/tests/golden/golden

$(GOLDEN): $(call objects,tests/golden/golden_test.c tests/unit/main.c) $(B)/obj/libevtc.a
	@mkdir -p $(@D)
	$(call say,LINK)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(CHECK_LIBS) -lm -ldl -lpthread

.PHONY: test-golden update-golden test-names test-plans
test-golden: $(GOLDEN)
	$(call say,TEST)
	$<

update-golden: $(GOLDEN) all | have-python
	@EVT_UPDATE_GOLDEN=1 $<
	@EVT_UPDATE_GOLDEN=1 $(PYTEST) tests/golden/test_plans.py

test-names: all
	$(call say,TEST)
	$(PYTEST) tests/golden/test_names.py

test-plans: all | have-python
	$(call say,TEST)
	$(PYTEST) tests/golden/test_plans.py
