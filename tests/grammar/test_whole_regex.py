import random
import re

import pytest

from lastword.grammar.expr import GrammarError
from lastword.grammar.whole_regex import read_whole_regex, why_no_text


def refusal(source):
    with pytest.raises(GrammarError) as caught:
        read_whole_regex(source)
    return str(caught.value)


def position_in(message):
    return int(re.search(r"at position (\d+) of the pattern", message)[1])


@pytest.mark.parametrize(
    ("before", "rest", "cause"),
    [
        ("", r"$\d+", r"write \$ for a dollar sign"),
        ("^", r"$\d+\.\d\d$", "end of the text"),
        ('"', r'$\d+"', "end of the text"),
        ("a", r"\Zb", r"'\Z' that marks the end"),
        (r"^\d+", r"^\d+$", "start of the text"),
        ("", "/^[a-z]{3}$/", "a slash"),
        (" ", "/(^a|^b)/gi\n", "a slash"),
        ("", r'r"^\d{4}$"', "a string's prefix"),
        ("", "r'''a$'''", "a string's prefix"),
        ("", "'^a$'", "a quote"),
        ("", "`^a$`", "a quote"),
        (r"^\d{3}$", " ", "a space follows"),
        (" a$", "\n", "a line break follows"),
        ("", "\u200b^a$ ", "an invisible sign comes before"),
        ("a", "[]b]", r"write \] for a bracket"),
        ("[]?a", r"[^\s\S]", "no character"),
        (r"^(?=.*\d)", r"(?=.*[A-Z])\d+$", "a lookahead"),
        ("", r"\b\d{4}\b", "word boundaries"),
        ("(?=a", r"\B)ab", "word boundaries"),
        ("(a)", r"\1\b", "back-references"),
        ("a", r"(?<=\ba)b", "lookbehinds"),
        ("(?m)", "^a$", "anchors under (?m)"),
        (r"^(\d+(,|", "$))+", "anchors inside a repetition"),
        ("(", "(?!ab).)*", "lookaheads inside a repetition"),
    ],
)
def test_a_refusal_has_one_cause_and_its_place(before, rest, cause):
    message = refusal(before + rest)
    assert (cause in message, position_in(message)) == (True, len(before)), message
    assert sum(kind in message for kind in ("word bound", "back-ref", "lookbehind")) <= 1


def test_the_one_obstacle_among_harmless_ones_is_found():
    harmless = ["a", r"\d+", "(b|c)", "(?!z)x", "(?=y)y", "(k|[])", "(^|m)n", "[^a]{2}"]
    for seed in range(100):
        rng = random.Random(seed)
        before, after = ("".join(rng.choices(harmless, k=rng.randint(1, 5))) for _ in range(2))
        obstacle = rng.choice(["$", "^", r"\z", "[]", "(?!q)q", "(?=p)q"])
        assert not why_no_text(f"^{before}{after}$", anchored=True)
        assert position_in(refusal(f"^{before}{obstacle}{after}$")) == 1 + len(before), seed


@pytest.mark.parametrize(
    ("before", "rest", "cause"),
    [
        ("[", "[:digit:]]{3}[[:digit:]]", "write [0-9]"),
        ("[^_", "[:space:]]", "POSIX"),
        ("", "[:alpha:]+", "POSIX"),
        ("", r"/\d+/g", "a slash"),
        ("", r'r"\d+"', "a string's prefix"),
        ("a", "{,3}", "the repetition is {0,3}"),
        ("a", "{1, 3}", "the repetition is {1,3}"),
        ("a[b", r"\h]", "matches the letter h"),
        ("", r"\\d{3}", r"the class is \d"),
        ("[a-z&&", "[^x]]", "cannot be combined"),
        ("(", r"$|€)\d+", "dollar sign"),
    ],
)
def test_what_was_probably_meant_otherwise_gets_a_note(before, rest, cause):
    [note] = read_whole_regex(before + rest).notes
    assert (cause in note, position_in(note)) == (True, len(before)), note


@pytest.mark.parametrize(
    "source",
    [
        r"/api/\d+/",
        "/tmp/",
        r'"\w+"',
        r"C:\\data",
        r"\[:digit:\]",
        r"\{1, 3\}",
        r"\d+ ",
        "^a(,b|$)$",
        r"\p{L}{1,3}[&\[-]",
    ],
)
def test_a_sound_pattern_gets_none(source):
    assert not read_whole_regex(source).notes
