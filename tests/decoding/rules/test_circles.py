"""Reasoning that says nothing new is closed, and long honest work is not."""

import random
from itertools import product

import pytest
from support.pondering_models import answering, pondering
from support.servers import closed

from lastword.decoding.rules.circles import Novelty

OPENINGS = ["Wait, maybe", "But perhaps", "Alternatively, maybe", "Hmm, so"]
DOUBTS = [
    "the user wants the date of the invoice",
    "the total should include the tax",
    "the address is that of the seller",
    "I have misread the question",
]
ENDINGS = [", but that is not an option.", ". Let me check that again.", ", which does not help."]


def circling(pick, number=lambda _: ""):
    return " ".join(
        f"{number(n)}{pick.choice(OPENINGS)} {pick.choice(DOUBTS)}{pick.choice(ENDINGS)}" for n in range(60)
    )


def is_cut(text, prompt="", seed=0):
    novelty, pick, start = Novelty(lambda: prompt), random.Random(seed), 0
    while start < len(text):
        novelty.read(text[start : (start := start + pick.randint(1, 300))])
        if novelty.is_spent:
            return True
    return False


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("number", [lambda _: "", lambda n: f"\n{n}. ", lambda n: f"\n**Step {n}:** "])
def test_the_same_thoughts_in_other_orders_are_a_loop(seed, number):
    assert is_cut(circling(random.Random(seed), number), seed=seed)


def test_a_loop_needs_no_spaces():
    pick = random.Random(0)
    parts = ["等等也许用户想要日期", "但是总额应该含税", "地址是卖方的", "让我再检查一遍"]
    assert is_cut("".join(f"{pick.choice(parts)}{pick.choice(parts)}。" for _ in range(60)))


LOG = "".join(f"The pump in hall {'ABC'[n % 3]} was checked and found to be in order.\n" for n in range(80))
HONEST = {
    "a truth table": "".join(f"| {' | '.join(row)} |\n" for row in product(("true", "false"), repeat=8)),
    "a grid": ("0 " * 30 + "\n") * 30,
    "a running total": " ".join(
        f"Then I add the next item to what we have so far, which makes {7 * n}." for n in range(99)
    ),
    "one sentence for each number": " ".join(
        f"Is {n} a prime number? No, it is not a prime." for n in range(200, 400, 2)
    ),
    "code": "".join(f"if kind == {a}{b}:\n    return handle({b}{a})\n" for a, b in product("abcdefghij", repeat=2)),
    "the prompt, twice": LOG * 2,
}


@pytest.mark.parametrize("name", HONEST)
def test_honest_work_is_no_loop(name):
    assert not is_cut(HONEST[name], prompt=LOG)


def test_copying_the_prompt_for_ever_is_a_loop():
    assert is_cut(LOG * 4, prompt=LOG)


def test_a_model_that_circles_is_made_to_answer(serve, tmp_path):
    thoughts = dict.fromkeys((f" {opening} {doubt}." for opening, doubt in zip(OPENINGS, DOUBTS, strict=True)), 0.25)
    table = answering('{"n": ', "41", "\n}") | dict.fromkeys(["<think>", *thoughts], thoughts)
    server = serve(pondering(tmp_path, "llama", table))
    reply = server.ask(json_schema=closed(n="integer"), temperature=1, seed=1, max_tokens=2000)
    assert (reply.content, reply.report["reasoning_cut"], reply.tokens < 200) == ('{"n": 41}', True, True)
    assert reply.report["notes"] == ["the reasoning was closed because it repeated itself"]
