"""The harness notices what the other tests rely on it to notice."""

import machine
import numpy as np
import pytest
from placement import FAR, Placed, Tensor


@pytest.mark.parametrize("stride", [8, FAR])
@pytest.mark.parametrize(("row", "column"), [(0, -1), (0, 5), (1, -1), (2, 5)])
def test_a_write_beside_a_row_is_noticed(workshop, stride, row, column):
    tensor = Tensor("y", "f32", (3, 5), False, Placed(stride=stride))
    assert tensor.is_untouched()
    machine.upload(tensor.address + 4 * (row * stride + column), np.zeros(1, np.uint8))
    with pytest.raises(AssertionError, match="written outside y"):
        tensor.read()
