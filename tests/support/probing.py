"""A rule that asks for random branches, and records what came of them."""

import random
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from operator import itemgetter

import pytest

from lastword.decoding.branch import Branch, Peek, Write
from lastword.decoding.rule import Rule, Search
from lastword.decoding.rules import Rules
from lastword.decoding.sampler import Mask

WORDS = 'root ::= [a-z]{40} "!"'


class Prober(Rule):
    def __init__(self, transcript, outcomes):
        self._transcript, self._outcomes = transcript, outcomes
        self._pick, self._next = random.Random(transcript.task.options.seed), 2

    def after_token(self):
        size = len(self._transcript)
        if size < self._next or self._transcript.tokens_left <= 0 or self._transcript.matcher.is_stopped():
            return None
        self._next = size + self._pick.randrange(6, 12)
        rounds = [[self._branch() for _ in range(self._pick.randrange(1, 5))] for _ in range(self._pick.choice([1, 2]))]
        return Search(self._search(rounds), ahead=self._pick.choice([0, 3]))

    def _search(self, rounds):
        for branches in rounds:
            for outcome in (yield branches):
                likeliest = (
                    None if outcome.logprobs else max(outcome.distributions[0].allowed.items(), key=itemgetter(1))
                )
                self._outcomes.append(
                    (len(self._transcript), outcome.tokens, *(likeliest or (None, sum(outcome.logprobs))))
                )

    def _branch(self):
        pick, at = self._pick, self._pick.randint(0, len(self._transcript))
        matcher, force = self._transcript.matcher_at(at), []
        for _ in range(pick.randrange(3)):
            letters = [token for token in Mask(matcher.compute_bitmask()).ids().tolist() if 97 <= token < 123]
            force += pick.sample(letters, min(len(letters), 1))
            matcher.consume_tokens(force[-1:] if letters else [])
        length = len(force) + pick.randrange(1, 6)
        draft = tuple(random.Random(at).choices(b"ab", k=(at + length) % 5))
        goals = [Write(lambda tokens: len(tokens) >= length, mask, draft) for mask in (None, matcher)]
        return Branch(at, tuple(force), pick.choice([Peek(Mask(matcher.compute_bitmask())), *goals]))


def probe(monkeypatch):
    """From now on every turn has a `Prober`. Returns the outcomes of each seed."""
    outcomes, init = defaultdict(list), Rules.__init__

    def with_prober(rules, transcript):
        init(rules, transcript)
        rules.all.insert(0, Prober(transcript, outcomes[transcript.task.options.seed]))

    monkeypatch.setattr(Rules, "__init__", with_prober)
    return outcomes


def replies(server, temperature=1, clients=3):
    def ask(seed):
        fields = {"grammar": WORDS, "seed": seed, "temperature": temperature, "reasoning_effort": "none"}
        return server.plain(f"Question {seed}", **fields).content

    with ThreadPoolExecutor(clients) as pool:
        return list(pool.map(ask, range(6)))


def taken(outcomes):
    copy = dict(outcomes)
    outcomes.clear()
    return copy


def assert_same_outcomes(ours, theirs):
    """Probabilities may differ by rounding."""
    assert ours.keys() == theirs.keys()
    assert sum(map(len, ours.values())) > len(ours)
    for seed, outcomes in ours.items():
        assert [each[:-1] for each in outcomes] == [each[:-1] for each in theirs[seed]]
        assert [each[-1] for each in outcomes] == pytest.approx([each[-1] for each in theirs[seed]], abs=0.02)
