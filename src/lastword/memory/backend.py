"""What the scheduler needs of a library that runs a model."""

from __future__ import annotations

from collections.abc import Iterable, Sequence, Sized
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from lastword.core.cells import Span
from lastword.core.errors import LastwordError

Vector = NDArray[np.float32]
State = Sized
"""A sequence's saved memory. Its length is in bytes."""


class Media(NamedTuple):
    span: Span
    content: Any
    """What its `encode` gave."""
    offset: int
    """How many of its cells come before this run."""


class Run(NamedTuple):
    """Consecutive cells of one sequence: tokens, or a part of one span, which then has the pass to itself."""

    sequence: int
    position: int
    cells: Sequence[int]
    outputs: Sequence[int]
    """The indexes of the cells after which logits are needed."""
    media: Media | None = None


class Output(NamedTuple):
    """What a pass gave, in the order of its runs. It is valid until the next pass."""

    logits: NDArray[np.float32]
    """A row for each of the runs' outputs."""
    hidden: NDArray[np.float32] | None = None
    """A row for each cell, after `keep_hidden_rows`. None if the rows stay on the device, for a head to read there."""


class Abilities(NamedTuple):
    pool_size: int
    """Cells of memory, which all sequences share."""
    longest_sequence: int
    pass_size: int
    most_outputs: int
    cuttable: bool
    """Whether a sequence can be cut back to any of its cells. Otherwise it needs checkpoints."""
    rollback: int | None = None
    """For a recurrent state: how many tokens it can take back, straight after a pass that fed at most one more."""
    micro_batch_size: int | None = None
    """If set, several such sequences can go back only if their runs are equally long, and together no longer than this.

    Shorter runs may come before them in the pass, and one longer run after them.
    """
    has_one_pool: bool = True
    """Then a shared prefix takes no memory, and idle sequences slow down the others. Otherwise each has its own."""
    scratch_sequences: int = 0
    """Spare sequences for branches, numbered after the slots. Only where sharing cells copies nothing."""
    mixed_pass_size: int | None = None
    """Beyond so many cells of sequences that write at the same time, each cell of a pass costs more."""


class PassError(LastwordError):
    """A pass has failed. The back end can go on, but the `lost` sequences serve for nothing until they are cleared.

    They are those of the pass, and with a recurrent state maybe others too.
    """

    def __init__(self, message: str, lost: Iterable[int]) -> None:
        super().__init__(message)
        self.lost = frozenset(lost)


class Backend(Protocol):
    """Sequences are numbered from 0. Only one thread calls it, and nothing but `collect` while a pass is under way."""

    abilities: Abilities

    def launch(self, runs: Sequence[Run]) -> bool:
        """Start a pass. False if the memory has no room for it, and is then unchanged. May raise `PassError`."""

    def collect(self) -> Output:
        """Wait for the pass."""

    def keep_hidden_rows(self, layers: Sequence[int] = (), outputs_only: bool = False) -> None:
        """Have later passes give `Output.hidden`: these layers' inputs side by side, or else the last layer's output.

        With `outputs_only`, the rows of cells that need no logits may be zeros.
        """

    def scale_adapters(self, scales: Sequence[float]) -> None:
        """Give each LoRA adapter its scale for later passes. All sequences are empty."""

    def can_cut(self, sequence: int, position: int) -> bool:
        """Whether `cut` is sure to work, even after later passes."""

    def cut(self, sequence: int, position: int) -> bool:
        """Forget a sequence from `position` on. False if that cannot be done, and then it is unchanged."""

    def clear(self, sequence: int) -> None: ...

    def share(self, source: int, target: int, position: int) -> bool:
        """Give an empty sequence what another holds up to its end, or up to where it `can_cut`. False if no room."""

    def state_size(self, sequence: int) -> int: ...

    def save(self, sequence: int) -> State:
        """The parts of a sequence that cannot be cut back; if it is `cuttable`, all of it."""

    def restore(self, sequence: int, state: State, position: int) -> bool:
        """Bring a sequence back to `position`, where `state` was saved. False if there is no room."""

    def close(self) -> None: ...


class HeadRun(NamedTuple):
    """Consecutive cells of one sequence, for a head: tokens, hidden rows, or a row with each token."""

    sequence: int
    position: int
    tokens: Sequence[int]
    rows: Sequence[Vector] = ()
    places: range = range(0)
    """Instead of `rows`, where those stay on the device: the cells' indexes in the model's last pass."""

    @property
    def size(self) -> int:
        return max(len(self.tokens), len(self.rows), len(self.places))


HeadOutputs = Literal["none", "all", "rows"]
"""Nothing, logits and rows, or rows alone. They are for all cells: libllama mixes up the rows of a selection."""


class Head(Protocol):
    """A small network that reads the model's hidden rows. Its sequences are numbered as the model's."""

    pass_size: int
    row_size: int
    has_memory: bool
    """Otherwise it reads the model's."""

    def forward(self, runs: Sequence[HeadRun], outputs: HeadOutputs) -> Output | None:
        """None if the memory has no room, or the pass fails."""

    def cut(self, sequence: int, position: int) -> None:
        """A sliding window may have lost the cells before `position`. The head then goes on without them."""

    def share(self, source: int, target: int) -> None:
        """Give an empty sequence all that another holds."""
