"""The account of the GPUs' memory behind --models-memory-margin. Every figure comes from a child."""

from __future__ import annotations

from collections.abc import Iterable

from lastword.router.child import Footprint


def used(footprint: Footprint | None, device: str) -> int:
    return footprint[device][0] if footprint and device in footprint else 0


class Memory:
    def __init__(self, margin_mib: int) -> None:
        self._margin = margin_mib << 20
        self._room: dict[str, int] = {}
        """On each device, the bytes that other programs leave to all our models."""

    def note(self, seen: Footprint, held: Iterable[Footprint | None]) -> None:
        """`held` is what our models took when a child saw this."""
        held = list(held)
        for device, (_, free, total) in seen.items():
            if total:  # Some back ends do not know it.
                self._room[device] = min(total, free + sum(used(each, device) for each in held))

    def too_full(self, needs: Footprint | None, held: Iterable[Footprint | None]) -> list[str]:
        """The devices on which one more model would not leave the margin free."""
        together = [needs, *held]
        return [
            device
            for device, room in self._room.items()
            if used(needs, device) and sum(used(each, device) for each in together) > room - self._margin
        ]
