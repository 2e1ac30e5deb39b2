"""What a request's text has that a schema's quotes could be."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from lastword.constraints.spans import Spans
from lastword.core.quotes import Quotable
from lastword.grammar.expr import Expr
from lastword.grammar.walk import TooCostly, Walker
from lastword.schema.places import Place, Values, is_quote, string_limits
from lastword.schema.shapes import Shape
from lastword.schema.strings import texts

_LONGEST_COUNTED = 32
"""Characters. Counting to a higher `maxLength` takes many states, and seldom rules out more."""


class Prospects:
    """It errs towards hope. Trying span after span would take the model a thousand passes to find the same."""

    def __init__(self, quotable: Quotable, places: Iterable[Place]) -> None:
        self.quotable = quotable
        self._spans: dict[str, Spans] = {}
        """For the limits that not every span meets."""
        self.unmet: set[str] = set()
        """The limits that no span meets."""
        of_text = (place for place in places if Values(tuple(place.shapes)).has_text_quotes)
        shapes = {string_limits(shape): shape for place in of_text for shape in place.shapes if is_quote(shape)}
        for limits, shape in shapes.items():
            if shape.patterns or shape.formats or shape.antipatterns or shape.values is not None:
                with suppress(TooCostly):
                    self._spans[limits] = Spans(quotable.data, _language(shape))
            if quotable.longest < shape.length[0] or (limits in self._spans and not len(self._spans[limits].starts)):
                self.unmet.add(limits)

    def spans_of(self, shape: Shape) -> Spans | None:
        """None if any span may do."""
        return self._spans.get(string_limits(shape))


def _language(shape: Shape) -> Expr:
    least, most = shape.length
    counted = replace(shape, length=(least, most if most is not None and most <= _LONGEST_COUNTED else None))
    return texts(counted, set(), Walker())
