# The maths of CUTLASS's Python EVT tests and of the examples against NumPy, and docs/cutlass.md.
# EVT_ON=gpu runs them on a Hopper GPU.
.PHONY: test-cutlass
test-cutlass: all | have-python
	$(call say,TEST)
	$(PYTEST) tests/cutlass
