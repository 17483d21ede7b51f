"""The bounds of `evtc explain` against the benchmark, as docs/explain.md tabulates them."""

import runpy

from tools import EVTC, ROOT


def test_no_measured_kernel_beats_its_bound():
    script = runpy.run_path(str(ROOT / "tests/bench/predictions.py"))
    heading, *rows = script["cells_of"](script["table"](EVTC))
    assert len(rows) > 10 and script["TABLE"].search(script["PAGE"].read_text())
    assert [row for row in rows if int(row[heading.index("reached")].rstrip("%")) >= 100] == []
