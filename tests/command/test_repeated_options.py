"""No option is dropped in silence because a later one disagrees with it."""

import os

import pytest


@pytest.mark.parametrize(
    ("command", "option", "first", "second"),
    [
        ("k.evt", "--target", "sm_80", "sm_90a"),
        ("k.evt", "-o", "a.cu", "b.cu"),
        ("k.evt", "--header", "a.h", "b.h"),
        ("k.evt", "--kernel", "lin", "other"),
        ("k.evt", "--color", "never", "always"),
        ("explain k.evt", "--target", "sm_90a", "sm_80"),
        ("tune k.evt", "--target", "sm_90a", "sm_80"),
        ("run k.evt", "--on", "gpu", "sim"),
        ("run k.evt", "--cu", "a.cu", "b.cu"),
        ("run k.evt", "--trace", "a.json", "b.json"),
        ("pack w.npy", "--dtype", "e4m3", "e5m2"),
        ("pack w.npy", "--data", "a.npy", "b.npy"),
        ("unpack w.npy", "--meta", "a.npy", "b.npy"),
    ],
)
def test_two_values_for_one_option_are_refused(evtc, command, option, first, second):
    joined = option + "=" * option.startswith("--")
    result = evtc(*command.split(), joined + first, joined + second, status=2)
    assert f" {option} takes one value, but is given both '{first}' and '{second}'" in result.stderr
    assert os.listdir() == ["k.evt"]


def test_so_are_other_spellings_and_two_counts_of_columns(evtc):
    assert "--target takes one" in evtc("k.evt", "--ta=sm_80", "--targ=sm_90a", status=2).stderr
    assert "--color takes one" in evtc("k.evt", "--color=never", "--color", status=2).stderr
    assert "K is given twice" in evtc("unpack", "w.npy", "K=4", "K=8", status=2).stderr


def test_an_option_may_be_repeated_with_the_same_value(evtc):
    options = ["--target=sm_80", "-DC=3"]
    twice = evtc("k.evt", *options, *options)
    assert twice.stderr == "" and "for sm_80" in twice.stdout


def test_a_define_that_replaces_another_says_so(evtc):
    result = evtc("k.evt", "-DK=64", "-DK=128", "--dump=tensors")
    assert result.stderr == "evtc: warning: -D K=128 replaces -D K=64\n"
    assert result.stdout == evtc("k.evt", "-DK=128", "--dump=tensors").stdout
