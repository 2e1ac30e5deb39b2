"""Validate the lists and maps of a body, which may be very long, without holding up other threads."""

from __future__ import annotations

from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, GetCoreSchemaHandler

from lastword.base.priority import give_way

T = TypeVar("T")


def _after_a_pause(item: T) -> T:
    give_way()
    return item


class _FailFast:
    """Pydantic's own `FailFast` cannot be hashed, so it cannot stand in a union."""

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> Any:
        return {**handler(source), "fail_fast": True}


PAUSE = AfterValidator(_after_a_pause)
"""Lets other threads run after each item. Pydantic holds the GIL until it calls Python code."""
FAIL_FAST = _FailFast()
"""Stops validating a list or a map at its first error. Only one is reported, and collecting all takes seconds."""

Many = Annotated[list[Annotated[T, PAUSE]], FAIL_FAST]
