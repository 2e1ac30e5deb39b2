"""One request's turn as a graph. All its strings are marked text."""

from __future__ import annotations

from collections.abc import Callable, Generator
from dataclasses import dataclass, field

from lastword.grammar.expr import Expr
from lastword.schema.syntax import Syntax
from lastword.turn.cursor import Cursor
from lastword.turn.slips import Slips

Reader = Callable[[Cursor, Callable[[str], None]], Generator[None, None, None]]
"""Takes one call's arguments from the cursor, and passes them on as JSON text."""


@dataclass(eq=False)
class Fork:
    """Markup. The longest spelling that the text starts with decides what comes next."""

    edges: dict[str, Node] = field(default_factory=dict)


@dataclass(eq=False)
class Prose:
    """Free text, up to the first of the exits."""

    is_reasoning: bool
    exits: dict[str, Node]
    may_end: bool
    trim_start: bool
    banned: tuple[str, ...] = ()
    """Texts that it cannot hold. In them, `$name` stands for any tool's name."""
    quoted: tuple[str, ...] = ()
    """Markers that may stand in it as mere words."""


@dataclass(eq=False)
class ConstrainedAnswer:
    """The client's constraint, and then `close`."""

    expr: Expr
    close: str = ""
    spelling: Syntax | None = None
    """For JSON: the layout in which the client gets it."""


@dataclass(eq=False)
class Arguments:
    tool: str
    expr: Expr
    read: Reader
    then: Node
    spelling: Syntax | None = None
    slips: Slips | None = None


@dataclass(eq=False)
class Identifier:
    """A call's id or number, which the client never sees."""

    then: Node


Node = Fork | Prose | ConstrainedAnswer | Arguments | Identifier
END = Fork()
ID_CHARACTERS = "A-Za-z0-9_-"
