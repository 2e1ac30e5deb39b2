import pytest
from support.grammars import Language

from lastword.grammar.expr import GrammarError
from lastword.grammar.lark_source import read_lark
from lastword.grammar.lexing import cut_into_lexemes
from lastword.grammar.walk import Walker

SUMS = """
?start: sum
?sum: product
    // A comment between options.
    | sum "+" product -> add
?product.2: atom | product "*" atom
atom: NUMBER | "(" sum ")"
%import common.NUMBER
%import common.WS_INLINE -> BLANK
%ignore BLANK
"""

LANGUAGES = [
    (SUMS, ["1", " 1.5e3 + (2*3 ) ", "((1))"], ["", "1 2", "1+", "(1", "1\n"]),
    ('start: add | "n"\nadd: start "+" start', ["n", "n+n+n"], ["+n", "n+"]),
    ('start: list\nlist: [list ","] "x"', ["x", "x,x,x"], [",x", "x,"]),
    ('start: "(" start* ")"\n%ignore " "', ["()", " ( () (() ) ) "], ["(", "())"]),
    ('start: /[a-z]+/ "end"', ["bend", "endend"], ["end", "ben"]),
    ('start: WORD\nWORD: "a" "b"\n%ignore " "', [" ab "], ["a b"]),
    ('start: "a"~2 "b"~1..2 "c"{2,} ("d"\n  "e"){1}', ["aabccde", "aabbcccde"], ["abccde", "aabbbccde", "aabcde"]),
    ('start: "select"i "0".."3" /x.y/is', ["SeLect3X\nY"], ["select4xay"]),
    (r'start: "\"\\\n\x41\u00e9\d" /\/[#\/]/ "#//"  # A comment.', ['"\\\nAé\\d/##//'], []),
    ('%llguidance {}\r\nstart: a-b->name\r\n  |\r\na-b: "x"\r\n', ["x", ""], ["xx"]),
    (r"start: /\p{L}?\*?[*]?(a)?/", ["é**a", ""], ["***"]),
    (
        "%import common (ESCAPED_STRING, C_COMMENT, CNAME, SIGNED_INT)\n"
        "start: ESCAPED_STRING C_COMMENT CNAME SIGNED_INT",
        [r'"a\"b"/* ** */_x-1'],
        ['"a"b"/**/x1', '""/**/*/x1', '""/**/1'],
    ),
    ('start: "a" | endless\nendless: endless "b"', ["a"], ["b", "ab"]),
]


@pytest.mark.parametrize(("source", "accepted", "rejected"), LANGUAGES)
def test_the_language_is_the_same_for_us_and_for_llguidance(source, accepted, rejected):
    expr = read_lark(source)
    texts, language = [*accepted, *rejected], Language(cut_into_lexemes(expr))
    assert [text for text in texts if Walker().matches(expr, text)] == accepted
    assert [text for text in texts if text in language] == accepted


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("", "the rule 'start' is not defined"),
        ("start: other", "the rule 'other' is not defined"),
        ('start: "a"\nstart: "b"', "'start' is defined twice at line 2"),
        ('start: ("a"', "expected '\\)'"),
        ('start: "a', "unexpected '\"' at line 1, column 8"),
        ("start: /(/", "missing '\\)' .* line 1"),
        ("start: /a(?=b)/", "lookaround"),
        ('start: /".*?"/', "lazy repetition"),
        (r"start: /(a)\1/", "back-references"),
        ("start: /a/x", "flags"),
        (r'start: "\ud800"', "is not a character"),
        ('start: "b".."a"', "a range needs two characters"),
        ('start: "a"~3..2', "bounds must be in order"),
        ('start: (("a"~1..2000 "b")~1..2000 "c")~1..2000', "multiply"),
        ('start: A\nA: b\nb: "b"', "a terminal cannot use the rule 'b'"),
        ("%import os.path", "only common can be imported"),
        ("%import common.NOTHING", "common has no terminal 'NOTHING'"),
        ("%declare A", "%declare is not supported"),
        ("start: %json {}", "%json is not supported"),
        ('%llguidance {"no_forcing": true}', "%llguidance is not supported"),
        ("start[stop='x']: /.*/", "expected a rule"),
        ('start: "a"? start "b" | "c"', "left-recursive"),
        ('start: "a" start', "no text can match"),
        ("start: " + "(" * 300, "nest more than"),
    ],
)
def test_refusals_name_the_cause(source, cause):
    with pytest.raises(GrammarError, match=cause):
        read_lark(source)
