import pytest
from support.grammars import BYTES, THINK, Language

from lastword.base.symbols import mark, pieces
from lastword.grammar import expr as g
from lastword.grammar.matching import new_matcher
from lastword.grammar.regex import regex
from lastword.grammar.walk import TooCostly, Walker


def test_the_shortest_ending_closes_what_is_open():
    nest = g.Rule("nest")
    nest.body = g.alt(g.text("leaf"), g.seq(g.text("("), nest, g.text(")")))
    walker = Walker()
    assert walker.shortest(walker.after(nest, "((l")) == "eaf))"
    assert walker.shortest(walker.after(nest, ")")) is None


def test_intersections_are_searched():
    assert Walker().shortest(g.without(g.both(regex("[ab]{3,}"), regex(".*b")), regex(".*aa.*|b.*"))) == "abb"
    assert Walker().shortest(g.both(regex("(aa)+"), regex("a(aa)*"))) is None


def test_any_order_owes_its_required_items():
    order = g.AnyOrder((g.text("b"), g.text("a"), g.text("c")), 2, g.NEVER, g.text(","))
    walker = Walker()
    assert walker.shortest(walker.after(order, ",c,b")) == ",a"
    assert [text in Language(order) for text in (",c,a", ",a,b", ",a,c,c")] == [True, False, False]


def test_a_marker_is_not_its_spelling():
    marked = f"a{mark(THINK)}b"
    assert pieces(marked) == ["a", THINK, "b"]
    assert [text in Language(g.literal(marked)) for text in (marked, "a<think>b")] == [True, False]
    assert not Walker().matches(g.ANYTHING, marked)


@pytest.mark.parametrize("budget", [{"fuel": 50}, {"seconds": 0}])
def test_work_is_bounded(budget):
    with pytest.raises(TooCostly):
        Walker(**budget).shortest(g.both(regex("[ab]*a[ab]{30}"), regex("[ab]*b[ab]{30}")))


def test_llguidance_errors_are_one_line():
    with pytest.raises(g.GrammarError, match=r"\Allguidance refuses it: .*missing.*\Z"):
        new_matcher(BYTES, "start: missing")
