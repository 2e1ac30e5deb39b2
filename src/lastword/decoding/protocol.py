"""All that the scheduler knows of a decoder."""

from __future__ import annotations

from typing import Protocol

from lastword.core.events import Event, Meter, Origin
from lastword.decoding.branch import RunningBranch
from lastword.decoding.sampler import Logits
from lastword.decoding.transcript import Pick, Transcript


class Decoding(Protocol):
    """Until `done`: show the model `transcript.tokens`, pass the logits to `choose`, and its pick to `commit`.

    One step may add many tokens, or take some back. The next pass can be launched between `choose` and `commit`.
    """

    transcript: Transcript
    """Only to be read."""
    meter: Meter
    done: bool

    @property
    def needs_logits(self) -> bool:
        """False while it has chores or waits for branches."""

    @property
    def branches(self) -> list[RunningBranch]:
        """Those that still have to run."""

    @property
    def is_searching(self) -> bool:
        """If so, any `commit` may make it wait for the result."""

    @property
    def hold(self) -> int | None:
        """The earliest step to which it may still go back. Nothing from there on is streamed."""

    @property
    def has_chores(self) -> bool:
        """If so, it is asked for nothing else until they are done."""

    def prepare(self) -> None:
        """Do now what the next `choose` needs and the logits do not bear on."""

    def choose(self, logits: Logits) -> Pick | None:
        """None if a rule has acted instead. The logits are changed in place."""

    def commit(self, pick: Pick, origin: Origin = "sampled") -> None: ...

    def do_chores(self) -> None:
        """This may take long."""

    def take_events(self) -> list[Event]:
        """The events that can no longer be taken back, and were not taken yet."""
