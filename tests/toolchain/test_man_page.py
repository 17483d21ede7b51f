"""The man page says all that `evtc --help` does, and that names every command and option."""

import re
import shlex
import shutil

import pytest
from installed import environment, needs
from tools import EVTC, LINEAR_GELU, ROOT, run

pytestmark = needs("groff")


def render(**source):
    """As plain text on a wide terminal. A warning of any kind fails."""
    assert run("groff", "-man", "-ww", "-z", **source) == ""
    return run("groff", "-man", "-Tascii", "-P-cbou", "-rLL=100n", **source)


def section(page, name):
    return re.search(rf"^{name}\n(.*?)^(?=\S)", page, re.DOTALL | re.MULTILINE)[1]


@pytest.fixture
def page(prefix):
    return render(input=(prefix / "share/man/man1/evtc.1").read_text())


def test_the_page_has_every_word_of_the_help_in_order(page):
    names = ["SYNOPSIS", "DESCRIPTION", "OPTIONS", "EXIT STATUS"]
    words = "".join(section(page, name) for name in names).split()
    assert words == re.sub("usage:|Exit status:|`", "", run(EVTC, "--help")).split()
    assert run(EVTC, "--version").strip() in page


def test_the_page_has_every_command_and_option_that_evtc_parses(page):
    source = "".join(path.read_text() for path in ROOT.glob("compiler/driver/**/*.c"))
    options = set(re.findall(r'{"([\w-]{2,})", \w+_argument,', source))
    commands = set(re.findall(r'same\(command, "(\w+)"\)', source))
    assert "header" in options and "tune" in commands
    assert options <= set(re.findall(r"--([\w-]+)", page))
    assert commands <= set(re.findall(r"evtc (\w+)", section(page, "SYNOPSIS")))


def test_the_examples_of_the_page_run(prefix, page):
    shutil.copy(LINEAR_GELU, ".")
    commands = re.findall(r"^ +(evtc .*)", section(page, "EXAMPLES"), re.MULTILINE)
    reports = [run(*shlex.split(command), env=environment(prefix)) for command in commands]
    assert "y agrees" in reports[-1]


def test_help_that_looks_like_roff_stays_text():
    text = "usage: x\n\n.SH TITLE\n'br \\fBa\\n\n"
    script = ROOT / "compiler/driver/help_to_man.awk"
    source = run("awk", "-f", script, input=".TH X 1\n@HELP@\n.SH END\n", env={"HELP": text})
    assert section(render(input=source), "DESCRIPTION").split() == text.split()[2:]
