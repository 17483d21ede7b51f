# The maths of CUTLASS's Python EVT tests and of the examples against NumPy, and docs/cutlass.md.
# EVT_ON=gpu runs them on a Hopper GPU.
PYTHON ?= python3

.PHONY: test-cutlass
test-cutlass: all
	EVT_BUILD=$(abspath $(B)) $(PYTHON) -m pytest tests/cutlass
