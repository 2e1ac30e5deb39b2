"""Run grammars through real llguidance matchers, one byte to a token."""

import gzip
import json
import os
import random
from dataclasses import replace
from pathlib import Path

import pytest
from llguidance import LLTokenizer, TokenizerWrapper

from lastword.base.symbols import pieces
from lastword.grammar import expr as g
from lastword.grammar.gbnf import Terminals, read_gbnf
from lastword.grammar.lark import to_lark
from lastword.grammar.lexing import cut_into_lexemes
from lastword.grammar.matching import new_matcher
from lastword.grammar.walk import Walker
from lastword.schema.source import Schema
from lastword.schema.syntax import FLEXIBLE
from lastword.schema.writer import compile_schema

END, THINK = 256, 257
LOOSE = replace(FLEXIBLE, any_order=True)
TERMINALS = Terminals(g.text, lambda name, negated: g.Token(THINK if name == "<think>" else name, negated))


class _Bytes:
    eos_token_id = END
    bos_token_id = None
    tokens = (*(bytes([byte]) for byte in range(256)), b"<end>", b"<think>")
    special_token_ids = (END, THINK)

    def __call__(self, text):
        return list(text if isinstance(text, bytes) else text.encode())


BYTES = LLTokenizer(TokenizerWrapper(_Bytes()))
_PUNCTUATION = frozenset(b'"]},')


class Language:
    def __init__(self, expr):
        self.expr = expr
        self.matcher = new_matcher(BYTES, to_lark(expr))

    def __contains__(self, marked):
        tokens = [
            token for piece in pieces(marked) for token in ([piece] if isinstance(piece, int) else piece.encode())
        ]
        matcher = self.matcher.deep_copy()
        accepted = matcher.try_consume_tokens(tokens) == len(tokens) and matcher.is_accepting()
        assert not matcher.is_error(), matcher.get_error()
        return accepted

    def walk(self, rng, steps=200):
        """A random path through the masks: its text, and whether that is a whole document. Fails at a dead end."""
        matcher, written = self.matcher.deep_copy(), bytearray()
        while True:
            mask = matcher.compute_logit_bias()
            allowed = [byte for byte in range(255) if mask[byte]]
            assert not matcher.is_error(), (bytes(written), matcher.get_error())
            assert allowed or matcher.is_accepting(), bytes(written)
            if matcher.is_accepting() and (not allowed or rng.random() < 0.3):
                return written.decode(), True
            if len(written) >= steps and not 0x80 <= allowed[0] < 0xC0:
                return written.decode(), False
            likely = rng.choice([allowed, [b for b in allowed if b < 128], [b for b in allowed if b in _PUNCTUATION]])
            written.append(rng.choice(likely or allowed))
            matcher.consume_token(written[-1])


def gbnf(source):
    return Language(cut_into_lexemes(read_gbnf(source, TERMINALS).expr))


def corpus(name):
    folder = os.environ.get("LASTWORD_TEST_DATA")
    if not folder:
        pytest.skip("set LASTWORD_TEST_DATA to the folder of schema corpora")
    with gzip.open(Path(folder) / f"{name}.jsonl.gz", "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def compiled(document, syntax=LOOSE, omit=False):
    return compile_schema(Schema(document), syntax, omit)


def check_sound(document, syntax, omit, walks=3):
    """Masks have no dead end, the walker finishes what they begin, and only a guard excuses an invalid result."""
    schema = Schema(document)
    result = compile_schema(schema, syntax, omit)
    language, walker = Language(result.expr), Walker(1_000_000)
    for start, whole in [("", False), *(language.walk(random.Random(seed), 60) for seed in range(walks))]:
        rest = walker.shortest(walker.after(result.expr, start))
        assert rest is not None, (document, start)
        assert not (whole and rest), (document, start)
        assert start + rest in language, (document, start, rest)
        assert result.guards or schema.validator.is_valid(json.loads(start + rest)), (document, start + rest)
    return language, result.guards


def spelled(value):
    return json.dumps(value, ensure_ascii=False)
