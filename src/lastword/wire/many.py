"""Validate the lists and maps of a body, which may be very long, without holding up other threads."""

from __future__ import annotations

from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, GetCoreSchemaHandler

from lastword.base.priority import give_way

T = TypeVar("T")


def _after_a_pause(item: T) -> T:
    give_way()
    return item


class _FirstFault:
    """Pydantic's own `FailFast` cannot be hashed, so it cannot stand in a union."""

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> Any:
        return {**handler(source), "fail_fast": True}


PAUSE = AfterValidator(_after_a_pause)
"""For an item. Pydantic keeps the interpreter's lock until it calls Python code."""
FIRST_FAULT = _FirstFault()
"""For a list or a map. Only one fault is reported, and describing them all would take seconds."""

Many = Annotated[list[Annotated[T, PAUSE]], FIRST_FAULT]
