"""The grammar of a turn's graph: it allows just the texts that the parser reads as meant."""

from __future__ import annotations

from bisect import bisect

from lastword.base.symbols import LAST_CHAR, MARK, pieces
from lastword.grammar import expr as g
from lastword.grammar.expr import ANYTHING, EMPTY, NEVER, Expr
from lastword.grammar.lexing import not_starting_with
from lastword.grammar.regex import regex
from lastword.grammar.walk import Walker
from lastword.turn.graph import END, ID_CHARACTERS, Arguments, ConstrainedAnswer, Fork, Identifier, Node, Prose

_ID = g.lexeme(regex(f"[{ID_CHARACTERS}]{{1,40}}"))
_NAME = regex(f"[.{ID_CHARACTERS}]+")


def grammar_of(start: Node) -> Expr:
    return _Speller().node(start)


def _text_with_names(text: str) -> Expr:
    first, *rest = map(g.text, text.split("$name"))
    return g.seq(first, *(g.seq(_NAME, part) for part in rest))


class _Speller:
    def __init__(self) -> None:
        self._rules: dict[Node, Expr] = {END: EMPTY}
        self._markups: dict[tuple[str, ...], Expr] = {}
        self._walker = Walker()

    def node(self, node: Node) -> Expr:
        if node not in self._rules:
            rule = self._rules[node] = g.Rule(type(node).__name__.lower())
            rule.body = self._body(node)
        return self._rules[node]

    def _body(self, node: Node) -> Expr:
        match node:
            case Fork(edges) if len(targets := set(edges.values())) == 1 and all(
                MARK.match(text[-2:]) for text in edges
            ):
                return g.seq(self._markup(tuple(edges)), self.node(targets.pop()))
            case Fork(edges):
                return self._choice([(pieces(spelling), target) for spelling, target in edges.items()])
            case Prose():
                return self._prose(node)
            case ConstrainedAnswer(expr, close):
                return g.seq(expr, g.literal(close))
            case Arguments():
                return g.seq(node.expr, self.node(node.then))
            case Identifier(then):
                return g.seq(_ID, self.node(then))

    def _markup(self, spellings: tuple[str, ...]) -> Expr:
        if spellings not in self._markups:
            self._markups[spellings] = g.rule("markup", self._choice([(pieces(text), END) for text in spellings]))
        return self._markups[spellings]

    def _choice(self, edges: list[tuple[list[str | int], Node]]) -> Expr:
        """Spellings share their leading pieces. One that ends where another goes on gives way to the longer."""
        onward: dict[str | int, list[tuple[list[str | int], Node]]] = {}
        last: dict[str, Node] = {}
        for parts, target in edges:
            if not parts or (len(parts) == 1 and isinstance(parts[0], str)):
                last["".join(map(str, parts))] = target
            else:
                onward.setdefault(parts[0], []).append((parts[1:], target))
        options = [
            g.seq(g.Token(first) if isinstance(first, int) else g.text(first), self._choice(rest))
            for first, rest in onward.items()
        ]
        ranked = sorted(last)
        for text, target in last.items():
            then = self.node(target)
            longer = ranked[bisect(ranked, text) : bisect(ranked, text + chr(LAST_CHAR))]
            rivals = [other for other in longer if self._walker.step(then, ord(other[len(text)])) is not NEVER]
            options.append(not_starting_with(g.seq(g.text(text), then), rivals, self._walker))
        return g.alt(*options)

    def _prose(self, prose: Prose) -> Expr:
        tags = g.alt(*(_text_with_names(text) for text in (*prose.exits, *prose.banned) if not MARK.search(text)))
        free = g.without(ANYTHING, g.containing(tags))
        options = [g.lexeme(free) if prose.may_end else NEVER]
        for trigger, target in prose.exits.items():
            text, *marker = MARK.split(trigger)
            before = free if marker else g.up_to_first(tags)
            ending = g.both(before, g.seq(ANYTHING, g.text(text))) if text else before
            options.append(g.seq(g.lexeme(ending), g.literal("".join(marker)), self.node(target)))
        quote = g.seq(g.lexeme(free), g.alt(*map(g.literal, prose.quoted)))
        return g.seq(g.repeat(quote), g.alt(*options))
