import itertools
import random
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.grammars import TERMINALS, THINK, Language, gbnf

from lastword.base.symbols import mark
from lastword.grammar.expr import GrammarError
from lastword.grammar.gbnf import read_gbnf
from lastword.grammar.lark import to_lark
from lastword.grammar.lexing import cut_into_lexemes, not_starting_with
from lastword.grammar.walk import Walker

TEXTS = ["".join(letters) for length in range(5) for letters in itertools.product("abéè", repeat=length)]
LISTS = r"""
root  ::= "[" gap (entry ("," gap entry)*)? "]"  # Lists of words and lists.
entry ::= (root | "\"" [^"\\]* "\"" | [0-9]+) gap
gap   ::= [ \n]{0,4}
"""


@pytest.mark.parametrize(
    ("source", "accepted", "rejected"),
    [
        ('root ::= [a-z]+ "end"', ["xend", "endend"], ["end", "xen"]),
        ('root ::= [a-z]+ tail\ntail ::= "end" | "(" tail ")"', ["xend", "end(end)"], ["end", "x(end"]),
        (LISTS, ['[1, ["a b"] ]', "[]"], ["[1,]", "[     ]"]),
        ('\ufeffroot ::= a-b\r\n# note\r\na-b ::= "x" |\r\n "y"\r\n', ["x", "y"], ["xy"]),
        (r'root ::= "\x41\u00e9\U0001F600\t" [\]\-^]', ["Aé😀\t]", "Aé😀\t^"], ["Aé😀\ta"]),
        ('root ::= "a"{2} "b"{1,} "c"{ 0 , 1 }', ["aab", "aabbc"], ["ab", "aabcc"]),
        ('root ::= "a"{0,4294967295}', ["", "aaa"], ["b"]),
        ("root ::= . [^a] |", ["", "\nb"], ["ba"]),
        ('root ::= "a" root | "b"', ["b", "aab"], ["a"]),
        ('root ::= "a" ("+" root | "!")*', ["a", "a+a!+a!"], ["a+", "a+!", "aa"]),
        ('root ::= ("a" | "(" root ")") ("+" root)*', ["a+(a+a)+a", "((a))"], ["(a+)a", "(a+a"]),
        ('root ::= <think> "a"', [mark(THINK) + "a"], ["<think>a"]),
        ("root ::= <[97,99-100]>", ["a", "d"], ["b"]),
        ("root ::= !<[97,99-100]>", ["b"], ["a", "d"]),
        pytest.param("root ::= " + '("a" ' * 200 + "root" + ")?" * 200, ["", "aaa"], ["b"], id="nested"),
    ],
)
def test_language(source, accepted, rejected):
    language = gbnf(source)
    assert [text for text in accepted + rejected if text in language] == accepted


@pytest.mark.parametrize(
    ("source", "text", "notes"),
    [
        ('root ::= "a"\nroot ::= "b"', "b", ["the rule 'root' is defined again at line 2, column 1"]),
        ('root ::= x\nx ::= [9-0]\n x ::= "b"', "b", ["the range 9-0 is", "'x' is defined again at line 3, column 2"]),
        ("root ::= [a-z9-0]", "b", ["the range 9-0 is out of order and has no character at line 1, column 14"]),
        ('root ::= "a" []', "a", ["an empty class is passed over at line 1, column 14"]),
        ("root ::= [:alpha:]", ":", ["[:alpha:] is read as single characters at line 1, column 10; write [a-zA-Z]"]),
        (LISTS, "[]", []),
    ],
)
def test_what_was_probably_meant_otherwise_keeps_its_language_and_gets_a_note(source, text, notes):
    assert text in gbnf(source)
    for note, part in zip(read_gbnf(source, TERMINALS).notes, notes, strict=True):
        assert part in note


def test_a_rule_that_never_finishes_is_no_dead_end():
    matcher = gbnf('root ::= "a" | loop\nloop ::= "(" loop ")"').matcher
    assert matcher.validate_tokens([ord("(")]) == 0


def test_a_rule_that_recurs_in_its_own_loop_needs_no_parser():
    assert read_gbnf('root ::= [a-z] ((" AND " | " OR ") root)*', TERMINALS).expr.regular


def test_a_string_stays_one_lexeme_so_that_masks_are_fast():
    assert re.search(r'^T_\d+: /.*"\[\^.*\]\*".*/$', to_lark(gbnf(LISTS).expr), re.MULTILINE)


def random_body(rng, depth=2):
    kind = rng.randrange(5) if depth else 0
    if kind == 0:
        return rng.choice(['"a"', '"b"', '"ab"', '"aab"', '"é"', '"è"', "[ab]", "[^a]", '"a" x', '"b" y "a"', "y"])
    first, second = random_body(rng, depth - 1), random_body(rng, depth - 1)
    if kind == 1:
        return f"({first} | {second})"
    return f"({first}){rng.choice(['*', '+', '?', '{1,2}', ''])} {second}"


def check_random_grammar(seed):
    rng = random.Random(seed)
    source = f'root ::= {random_body(rng)}\nx ::= {random_body(rng)} | ""\ny ::= "a" | "b" {random_body(rng)}'
    whole, walker = read_gbnf(source, TERMINALS).expr, Walker(1_000_000)
    language = Language(cut_into_lexemes(whole))
    assert [text for text in TEXTS if text in language] == [t for t in TEXTS if walker.matches(whole, t)], source
    start, _ = language.walk(rng, 8)
    assert start + walker.shortest(walker.after(whole, start)) in language, source


def test_cutting_into_lexemes_keeps_the_language():
    for seed in range(50):
        check_random_grammar(seed)


def test_openings_can_be_ruled_out():
    language = Language(not_starting_with(gbnf("root ::= [a-c]*").expr, ["ab", "c"], Walker()))
    assert [text for text in ["", "a", "acb", "bab", "ab", "abc", "ca"] if text in language] == ["", "a", "acb", "bab"]


def chain(length, body, last):
    rules = (f"r{index} ::= {body.replace('NEXT', f'r{index + 1}')}" for index in range(length))
    return "\n".join(["root ::= r0", *rules, f"r{length} ::= {last}"])


BAD = {
    "the rule 'root' is not defined": 'start ::= "a"',
    "the rule 'b' is not defined": "root ::= b",
    "the rule 'root' is left-recursive": 'root ::= "a"? root "b" | "c"',
    "no text can match": 'root ::= "(" root ")"',
    "quote that opens at line 1, column 10": 'root ::= "yes | "no"',
    "quote that opens at line 2, column 7": 'root ::= a b\na ::= "x\nb ::= "<y>" "z"',
    "bracket that opens at line 2, column 7": "root ::= a b\na ::= [a-z+\nb ::= [0-9]",
    "single quotes are not GBNF at line 1, column 10": "root ::= 'a'",
    "expected '::=' in place of '=' at line 2, column 3": 'root ::= a\na = "x"',
    "used at line 1, column 10; did you mean 'item'?": 'root ::= itme\nitem ::= "a"',
    "rename 'start' at line 2, column 1": '# Letters.\nstart ::= "a"',
    "(e -> t -> e) at line 2, column 1": 'root ::= e\ne ::= t "+"\nt ::= e | "1"',
    "no text can match the rule 'a' at line 2": 'root ::= a\na ::= "(" a ")"',
    "'num': the range 9-0 is out of order and has no character at line 2, column 10; write 0-9": (
        "root ::= num\nnum ::= [9-0]+"
    ),
    "9-0 is out of order and has no character at line 1, column 10": "num ::= [9-0]+",
    "z-a is out of order and has no character at line 1, column 31": 'root ::= [9-0]* ("a" | [9-1])[z-a] [y-b]',
    "b-a is out of order and has no character at line 2, column 21": 'root ::= x\nx ::= "(" x ")" | ([b-a] "c"){2}',
    "the class excludes every character at line 1, column 10": r"root ::= [^\x00-\U0010FFFF]",
    "[:digit:] is read as single characters at line 1, column 11; write [0-9]": "root ::= [[:digit:]]+",
    "no angle brackets at line 1, column 1": '<root> ::= "a"',
    "expected ')' for the '(' that opens at line 2, column 1": 'root ::=\n("a"',
    'expected a closing "': 'root ::= "a',
    "unknown escape": r'root ::= "\d"',
    "is not a character": r'root ::= "\ud800"',
    "lone surrogate": 'root ::= "\ud800\udc00"',
    "bounds must be in order": 'root ::= "a"{3,2}',
    "token ids": "root ::= <[0-999999]>",
    "nest more than 256": "root ::= " + "(" * 10_000,
    "longer than": "#" * 2_000_000,
    "nested repetitions": 'root ::= (("a"{2,1000} "b"){2,1000} "c"){2,1000}',
    "demands a text of more than": chain(60, "NEXT NEXT", '"a"'),
    "too complex": chain(60, 'NEXT "a" | NEXT "b"', '"a"'),
    "it is too large": chain(14, "NEXT NEXT", '"a"?'),
    "nests too deeply": chain(1500, '"(" NEXT ")" | "b"', '"(" root ")"'),
}


@pytest.mark.parametrize("message", BAD)
def test_errors_name_the_cause_also_on_a_worker_thread(message):
    with ThreadPoolExecutor(1) as pool, pytest.raises(GrammarError, match=re.escape(message)):
        pool.submit(gbnf, BAD[message]).result()
