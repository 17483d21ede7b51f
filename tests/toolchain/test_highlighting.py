"""The TextMate grammar knows the compiler's words, and colours real programs."""

import json
import re

import pytest
from tools import EVTC, EXAMPLES, ROOT, attempt

FOLDER = ROOT / "examples/vscode"
GRAMMAR = json.loads((FOLDER / "evt.tmLanguage.json").read_text())


def words_of(rule):
    return set(re.search(r"\(([\w|]+)\)", GRAMMAR["repository"][rule]["match"])[1].split("|"))


def found_in(path, pattern):
    found = set(re.findall(pattern, (ROOT / "compiler" / path).read_text(), re.MULTILINE))
    assert found, path
    return found


def choices_for(dtype="f32", attribute="", statement=""):
    """What evtc lists when it is given a word that it does not know."""
    program = f"kernel k(x: {dtype}[M] {attribute}) -> (y: f32[M]) {{ y = x; {statement} }}"
    listed = re.search(r"the choices are (.*)", attempt(EVTC, "-", input=program).stdout)[1]
    return set(re.split(", | and ", listed))


def test_its_words_are_the_compilers():
    keywords = found_in("syntax/scanner.l", r'^"([a-z]+)" +return')
    functions = (
        found_in("graph/ops.def", r'(?:OP|LIBM)\(\w+, "(\w+)"')
        | found_in("check/call.c", r'\{"(\w+)", (?:call|check)_')
        | found_in("check/prelude.evt", r"^fn ([a-z]\w*)")
    )
    assert words_of("keyword") == keywords
    assert words_of("builtin") == functions - keywords
    assert words_of("constant") == found_in("check/expression.c", r'\{"(\w+)", KIND_')
    assert words_of("dtype") == words_of("cast") == choices_for(dtype="unknown")
    assert words_of("directive") == choices_for(statement="schedule { unknown }")
    assert words_of("permission") == choices_for(statement="allow(unknown)")
    assert words_of("attribute") == choices_for(attribute="unknown") | found_in(
        "check/sparse.c", r'(?:format|former)_name\[\] = "(\w+)"'
    )


def test_the_extension_names_its_files():
    contributes = json.loads((FOLDER / "package.json").read_text())["contributes"]
    (language,), (grammar,) = contributes["languages"], contributes["grammars"]
    assert json.loads((FOLDER / grammar["path"]).read_text())["scopeName"] == grammar["scopeName"]
    assert json.loads((FOLDER / language["configuration"]).read_text())["comments"]


def tokenise(program):
    """Each coloured piece, with its scope. No rule may stay open at the end."""
    highlight = pytest.importorskip("babi.highlight", reason="babi is not installed")
    engine = highlight.Grammars(str(FOLDER)).compiler_for_scope("evt.tmLanguage")
    state, pieces = engine.root_state, []
    for number, line in enumerate(program.splitlines(keepends=True)):
        state, regions = highlight.highlight_line(engine, state, line, number == 0)
        pieces += [(line[start:end], scopes[-1]) for start, end, scopes in regions]
    assert len(state.entries) == 1
    return [(text, scope.removesuffix(".evt")) for text, scope in pieces if scope != "source.evt"]


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        ("const EPS = 1e-6 # fn", "const EPS = 1e-6 |# fn"),
        ("y = cos * cos(x2) @ tile.T", "= * cos @ .T"),
        ("y = bf16(f(.5)) <= -inf and not i8", "= bf16 f .5 <= - inf and not"),
        ("(sin: e4m3[N, K=8] align(2),\n sparse: f32)", "sin e4m3 N K = 8 align 2 sparse f32"),
        ("schedule when M < 2 {\n pingpong # }\n}; pingpong", "schedule when < 2 pingpong |# }"),
        ("allow(fast_math); fast_math = '#'", "allow fast_math = '#'"),
    ],
)
def test_a_word_is_coloured_only_where_it_has_its_meaning(program, expected):
    words, _, comment = expected.partition("|")
    assert [text for text, _ in tokenise(program)] == words.split() + [comment] * bool(comment)


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_has_its_kernels_and_parameters_coloured(example):
    pieces = tokenise(example.read_text())
    code = re.sub(r"#.*", "", example.read_text())
    declared = re.findall(r"(\w+): (\w+)", code)
    assert [text for text, scope in pieces if scope == "variable.parameter"] == [
        name for name, _ in declared
    ]
    assert {(dtype, "support.type") for _, dtype in declared} <= set(pieces)
    assert (re.search(r"kernel (\w+)", code)[1], "entity.name.function") in pieces
