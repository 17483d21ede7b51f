"""The page of `evtc explain --html` works in a real browser, and its pictures are true."""

import re
from itertools import pairwise
from pathlib import Path

import pytest
from browser import CHROMIUM, Browser
from tools import EVTC, EXAMPLES, ROOT, run

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="chromium is not on the PATH")

PROGRAM = """const CAP = 30.0
fn squash(v) = tanh(v / CAP)
kernel k(x: bf16[M, K], w: bf16[N, K],
         bias: bf16[N])
    -> (y: bf16[M, N], top: f32[M], z: e4m3[M, N], t: bf16[M, N] col_major) {
  h = x @ w
  y = squash(h + bias)
  top = max(h, N)
  z = h; t = h
  schedule {
    tile(M=128, N=128)
    stages(3)
    cooperative
  }
}
"""


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    started = Browser(tmp_path_factory.mktemp("profile"))
    yield started
    started.close()


def show(browser, program, *args, **screen):
    Path("k.evt").write_bytes(program if isinstance(program, bytes) else program.encode())
    run(EVTC, "explain", "--html", "k.evt", "-o", "k.html", *args)
    url = Path("k.html").resolve().as_uri()
    browser.open(url, **screen)
    assert browser.seen("Runtime.exceptionThrown") == []
    assert [each["request"]["url"] for each in browser.seen("Network.requestWillBeSent")] == [url]
    return browser


@pytest.fixture
def page(browser):
    return show(browser, PROGRAM, "M=300", "N=500", "K=70")


def lit_cuda(page):
    return "\n".join(page.texts("#cuda .lit"))


def is_in_view(page, selector):
    return page.value(f"""[...document.querySelectorAll({selector!r})].some(line => {{
        const box = line.getBoundingClientRect();
        return line.contains(document.elementFromPoint(box.left + 20, box.top + box.height / 2));
    }})""")


def test_the_page_has_the_source_the_cuda_and_every_word_of_the_text(page):
    assert page.texts("#source div") == PROGRAM.splitlines()
    assert page.texts("#cuda [data-n]") == run(EVTC, "k.evt").splitlines()
    text = run(EVTC, "explain", "k.evt", "M=300", "N=500", "K=70").replace("`", "")
    parts = page.texts("h1, h2, article > :is(p, pre), .table :is(th, td)")
    assert " ".join(parts).split() == re.sub(r"^[-=]+$", "", text, flags=re.MULTILINE).split()


@pytest.mark.parametrize(
    ("line", "wanted", "unwanted"),
    [
        ("CAP = 30", ["30.0f"], "wgmma"),
        ("fn squash", ["tanhf("], "wgmma"),
        ("bias: bf16", ["EVT_LOAD(p->bias", "bias = EVT_LOAD_SHARED("], "tanhf"),
        ("h = x @ w", ["wgmma_n128", "&p->x_map", "&p->w_map"], "tanhf"),
        ("y = squash", ["tanhf(", "tma_store_2d(&p->y_map", "fence_proxy_async"], "wgmma"),
        ("top = max", ["shuffle_xor", "p->top_parts"], "tanhf"),
        ("stages(3)", ["STAGES = 3", "position % STAGES"], "TILE_M = 128"),
    ],
)
def test_a_line_of_source_lights_up_its_cuda(page, line, wanted, unwanted):
    page.point_at("#source div", "z = h")
    page.point_at("#source div", line)
    assert [each for each in wanted if each not in lit_cuda(page)] == []
    assert unwanted not in lit_cuda(page) and "&p->z_map" not in lit_cuda(page)
    assert is_in_view(page, "#cuda .lit")


@pytest.mark.parametrize(
    ("line", "numbers"),
    [("wgmma_n128_bf16(acc", [3, 6]), ("tanhf(", [1, 2, 5, 7]), ("shuffle_xor_f32(top", [8])],
)
def test_a_line_of_cuda_lights_up_its_source(page, line, numbers):
    page.point_at("#cuda > [data-n]", line)
    assert page.texts("#source .lit") == [PROGRAM.splitlines()[number - 1] for number in numbers]
    page.point_at("#cuda > [data-n]", "const evt_cell at")
    assert "h = x @ w" not in "".join(page.texts("#source .lit"))


def test_a_node_lights_up_both_and_clicks_reach_all_of_its_lines(page):
    page.point_at(".node", "max over")
    assert "".join(page.texts("#source .bright")) == "max(h, N)"
    assert "launch 2 combines them" in page.texts("#note")[0]
    last = page.value("[...document.querySelectorAll('#cuda > .bright')].at(-1).id")
    for _ in range(12):
        if not is_in_view(page, f"#{last}"):
            page.point_at(".node", "max over", click=True)
    assert is_in_view(page, f"#{last}")


def test_a_barrier_links_to_its_line_and_gives_its_reason(page):
    number = re.search(r"(\d+)  fence_proxy", run(EVTC, "explain", "k.evt"))[1]
    page.point_at("article a", number, click=True)
    assert "fence_proxy_async_cta();" in "".join(page.texts("#cuda .bright"))
    assert is_in_view(page, "#cuda .bright") and "A proxy fence" in page.texts("#note")[0]


@pytest.mark.parametrize(
    ("program", "sizes", "statement"),
    [
        ("examples/linear_gelu.evt", "", "// y = gelu("),
        ("examples/rms_norm.evt", "M=4096 K=4096", "// y = rms_norm("),
        ("examples/mlp.evt", "M=4096 D=1024 I=4096", "// gated = "),
    ],
)
def test_a_projector_shows_the_epilogue_first_and_nothing_scrolls_sideways(
    browser, program, sizes, statement
):
    page = show(browser, (ROOT / program).read_text(), *sizes.split(), width=1280, height=720)
    quotes = page.value(f"""[...document.querySelectorAll("#cuda > [data-n]")]
        .filter(line => line.textContent.includes({statement!r})).map(line => "#" + line.id)""")
    assert is_in_view(page, ", ".join(quotes)) and is_in_view(page, "#note")
    too_wide = page.value("""[...document.querySelectorAll("html, body :not(svg, svg *)")]
        .filter(each => each.clientWidth && each.scrollWidth > each.clientWidth + 1)
        .map(each => each.outerHTML.slice(0, 60))""")
    assert too_wide == []


def test_a_wide_graph_can_be_enlarged(browser):
    page = show(browser, (ROOT / "examples/cross_entropy.evt").read_text())
    scale = "document.querySelector('#graph svg').getScreenCTM().a"
    assert page.value(scale) < 0.9
    page.point_at("#enlarge", click=True)
    assert page.value(scale) == pytest.approx(1, abs=0.01)


def test_pointing_at_a_wave_picks_out_its_tiles(browser):
    page = show(browser, PROGRAM, "M=2000", "N=2000", "K=70")
    page.point_at("#shortcuts a", "waves", click=True)
    page.point_at(".waves svg > [data-key='wave 2']")
    keys = page.value("[...document.querySelectorAll('.tiles .chosen')].map(e => e.dataset.key)")
    assert set(keys) == {"wave 2"}


def grids(page, selector):
    return page.value(f"""[...document.querySelectorAll({selector!r})].map(table => [...table.rows]
        .map(row => [...row.querySelectorAll("td")].map(cell => cell.textContent))
        .filter(row => row.length))""")


def test_threads_hold_what_the_ptx_manual_says(page):
    lanes = [[str(4 * (row % 8) + col % 8 // 2) for col in range(32)] for row in range(16)]
    assert grids(page, ".subtile") == [lanes]
    assert [row[0] for row in grids(page, ".tile")[0]] == [str(warp) for warp in range(4, 12)]
    page.point_at(".subtile td", "13")
    assert page.texts(".subtile .chosen") == ["13"] * 16


def test_each_swizzle_is_the_hardwares(page):
    """It takes the exclusive or of an address's bits from 4 up with those from 7 up."""
    tables = grids(page, ".banks")
    assert [len(table) for table in tables] == [8, 8, 4, 4, 2, 2]
    for number, table in enumerate(tables):
        parts, swizzles = len(table), number % 2
        for line in range(8):
            for part in range(parts):
                address = 16 * (line * parts + part)
                address ^= swizzles * (address >> 7) % parts << 4
                assert table[address // 128][address % 128 // 16] == f"{line}.{part}"
        banks = {row.index(cell) for row in table for cell in row if cell.endswith(".1")}
        assert len(banks) == (8 if swizzles else 8 // parts)


def test_the_map_has_the_buffers_where_the_cuda_does(page):
    cuda = run(EVTC, "k.evt")
    starts = re.findall(
        r"^(\w+)(?:\[0\])?: bytes (\d+)", "\n".join(page.texts(".memory title")), re.M
    )
    assert len(starts) == len(page.texts(".memory .name")) > 6
    assert all(f" {name.upper()} = {start}," in cuda for name, start in starts)


def test_comments_stay_text_in_any_encoding(browser):
    markup = '# </div><b id="bold">a < b &amp; größe</b> <!--'
    lines = [markup.encode(), b"# gr\xf6\xdfe \xed\xa0\x80", *PROGRAM.encode().splitlines()]
    page = show(browser, b"\xef\xbb\xbf" + b"\r\n".join(lines))
    assert "bold" in Path("k.html").read_text(encoding="utf-8")
    assert page.texts("#bold") == []
    assert page.texts("#source div") == [markup, "# gr��e ���", *PROGRAM.splitlines()]
    page.point_at("#cuda > [data-n]", "shuffle_xor_f32(top")
    assert "".join(page.texts("#source .bright")) == "max(h, N)"


@pytest.mark.parametrize(("scheme", "width"), [("light", 1280), ("dark", 900), ("light", 400)])
def test_the_page_fits_the_screen_and_follows_its_scheme(browser, scheme, width):
    page = show(browser, PROGRAM, "M=300", "N=500", "K=70", scheme=scheme, width=width)
    assert page.value("document.documentElement.scrollWidth") <= width
    paper, ink = (
        int(re.search(r"\d+", page.value(f"getComputedStyle(document.body).{which}"))[0])
        for which in ("backgroundColor", "color")
    )
    assert (paper - ink if scheme == "light" else ink - paper) > 180


@pytest.mark.parametrize("example", EXAMPLES[::4], ids=lambda path: path.stem)
def test_a_graph_has_every_node_and_no_two_overlap(browser, example):
    name = re.search(r"^kernel (\w+)", example.read_text(), re.MULTILINE)[1]
    page = show(browser, example.read_text(), "--kernel", name)
    dump = run(EVTC, "k.evt", "--dump=graph").split("graph ")[1]
    boxes = page.value("""[...document.querySelectorAll(".node:not(.plain) rect")]
        .map(rect => rect.getBoundingClientRect().toJSON())""")
    nodes = len(re.findall(r"%\d+ = (?!constant|size)", dump))
    # The nodes that only sort rows by group are not drawn.
    plan = run(EVTC, "k.evt", "--dump=plan", "--kernel", name)
    has_sort = re.search(r"^    (sort|segments of) ", plan, re.MULTILINE)
    assert 0 < len(boxes) < nodes if has_sort else len(boxes) == nodes
    boxes.sort(key=lambda box: (box["top"], box["left"]))
    for first, second in pairwise(boxes):
        assert first["bottom"] < second["top"] or first["right"] < second["left"]


def edges(page, diagram):
    """The labels of the boxes that each edge of one step joins."""
    return page.value(f"""{{
        const svg = document.querySelector({diagram!r} + " svg");
        const label = ({{x, y}}) => [...svg.querySelectorAll("g")].find(box => {{
            const {{e, f}} = box.transform.baseVal[0].matrix;
            const {{width, height}} = box.firstChild.getBBox();
            return Math.abs(x - e) <= width / 2 && Math.abs(y - f - height / 2) <= height / 2 + 1;
        }})?.querySelector("text").textContent;
        [...svg.querySelectorAll("path")].map(path =>
            [0, path.getTotalLength()].map(at => label(path.getPointAtLength(at))).join(" > "));
    }}""")


def test_arrays_flow_between_launches_and_a_cut_joins_its_trees(browser):
    page = show(browser, (ROOT / "examples/mlp.evt").read_text())
    first, second, third = page.texts(".launch text:first-of-type")
    chain = ["g", first, "normed, in slot 1", second, "gated, in slot 0", third, "y"]
    assert [label[:2] for label in (first, second, third)] == ["1.", "2.", "3."]
    assert {f"{a} > {b}" for a, b in pairwise(chain)} <= set(edges(page, "#launches"))
    assert sorted(page.texts("#launches .plain text:first-of-type")) == [
        "down",
        "g",
        "up",
        "x",
        "y",
    ]
    assert {"store normed > load normed", "store gated > load gated"} <= set(edges(page, "#graph"))
