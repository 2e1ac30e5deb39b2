"""A template that runs away ends in an error, and one that works hard does not."""

import tracemalloc

import pytest
from support.turns import from_template

from lastword.core.errors import RequestError, SetupError
from lastword.core.request import Message, Options, Request
from lastword.turn.prompt import allowance
from lastword.turn.prompt.allowance import RunawayError
from lastword.turn.prompt.template import Template

FOR_EVER = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"
ENDLESS = [
    FOR_EVER,
    "{% set l = [1] %}{% for a in l %}{% set _ = l.append(1) %}{% endfor %}",
    "{% for a in range(99999) %}{% for b in range(99999) if b < 0 %}{% endfor %}{% endfor %}",
    "{% macro f(n) %}{% if n %}{{ f(n - 1) }}{{ f(n - 1) }}{% endif %}{% endmacro %}{{ f(60) }}",
    "{% for a in [1, 2] recursive %}{{ loop([1, 2]) if loop.depth < 60 }}{% endfor %}",
    "{{ ([range(99999)] * 9999) | map('max') | list }}",
]


def doubling(start, step):
    return "{% set n = namespace(v=" + start + ") %}{% for a in range(99) %}" + step + "{% endfor %}"


STEPS = ["n.v + n.v", "n.v ~ n.v", "n.v * 2", "[n.v, n.v]", "{1: n.v, 2: n.v}", "'%s%s' % (n.v, n.v)", "n.v | tojson"]
STEPS += [
    "'{0}{0}'.format(n.v)",
    "n.v.replace('x', n.v)",
    "n.v | replace('x', n.v)",
    "n.v.join(n.v)",
    "n.v | join(n.v)",
]
PRINTED = ["'x' * 10**10", "[0] * 10**10", "'x'.ljust(10**10)", "'x' | center(10**10)", "'%9999999999d' % 1"]
PRINTED += ["'{:{}}'.format(1, 10**10)", "'a\nb' | indent(10**10)", "[1] | tojson(indent=10**10)"]
PRINTED += ["[1] | batch(10**10, 0) | list", "'\t'.expandtabs(10**9)"]
BIG = "{% set big = 'x' * 99999 %}{% set l = [] %}"
ENORMOUS = [
    *(doubling("'xx\"' * 99", "{% set n.v = " + step + " %}") for step in STEPS),
    doubling("[1]", "{% set _ = n.v.extend(n.v) %}"),
    doubling("'x'", "{% set v %}{{ n.v }}{{ n.v }}{% endset %}{% set n.v = v %}"),
    *("{{ " + expression + " }}" for expression in PRINTED),
    BIG + "{% for a in range(99999) %}{{ big }}{% endfor %}",
    BIG + "{% for a in range(99999) %}{% set _ = l.append(big ~ a) %}{% endfor %}",
    BIG + "{% for a in range(9999) %}{% set _ = l.append(big) %}{% endfor %}{{ l }}",
]


@pytest.fixture
def little_time(monkeypatch):
    monkeypatch.setattr(allowance, "SECONDS", 0.05)


@pytest.fixture
def little_memory(monkeypatch):
    monkeypatch.setattr(allowance, "CHARACTERS", 1 << 18)


@pytest.mark.parametrize("source", ENDLESS)
def test_an_endless_template_is_stopped(source, little_time):
    with pytest.raises(RunawayError, match="did not finish"):
        Template(source).render([], [], {})


@pytest.mark.parametrize("source", ENORMOUS)
def test_an_enormous_value_is_never_built(source, little_memory):
    template = Template(source)
    tracemalloc.start()
    try:
        with pytest.raises(RunawayError, match="builds a value"):
            template.render([], [], {})
        assert tracemalloc.get_traced_memory()[1] < 20 * allowance.CHARACTERS
    finally:
        tracemalloc.stop()


def test_an_enormous_number_is_refused():
    with pytest.raises(RequestError, match="too large"):
        Template("{{ 9 ** (9 ** 9) }}").render([], [], {})


def test_a_long_prompt_that_is_built_piece_by_piece_is_allowed(little_memory):
    source = "{% set n = namespace(v='') %}{% for m in messages %}{% set n.v = n.v + m.content %}{% endfor %}{{ n.v }}"
    assert Template(source).render([{"content": "x" * 5000}] * 200, [], {}) == "x" * 1_000_000


def test_a_runaway_is_refused_at_start_or_costs_only_its_request(little_time):
    with pytest.raises(SetupError, match="did not finish"):
        from_template(FOR_EVER)
    prompter = from_template(
        "{% if 'spin' in messages[0].content %}" + FOR_EVER + "{% endif %}{{ messages[0].content }}"
    )
    with pytest.raises(RequestError, match="messages: the chat template did not finish"):
        prompter.prompt(Request(messages=(Message("user", "spin"),)), Options())
    assert prompter.prompt(Request(messages=(Message("user", "rest"),)), Options()).text == "rest"
