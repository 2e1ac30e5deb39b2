"""Turn many short sequences into vectors, several to a pass and several requests at once."""

from __future__ import annotations

import logging
import threading
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from lastword.core.errors import LastwordError, UnavailableError

_LOG = logging.getLogger(__name__)

Vectors = NDArray[np.float32]
"""Of one sequence: a row for each token if nothing is pooled, and otherwise one row."""


class Encoder(Protocol):
    """A model that makes vectors. Only `run` needs the embedder's thread."""

    pooling: str
    width: int
    """How many numbers a vector has."""
    longest_input: int
    pass_size: int
    """The tokens that fill a pass. One input may be longer, and then runs alone."""
    most_inputs: int
    ending: int
    """How many tokens follow the last text of an input."""

    def framed(self, tokens: list[int]) -> list[int]:
        """A text's tokens, with the markers that the model expects around them."""

    def paired(self, query: str, document: str) -> list[int]:
        """The input from which a reranker scores a document."""

    def run(self, inputs: Sequence[Sequence[int]]) -> list[Vectors]: ...


@dataclass(eq=False)
class _Order:
    inputs: Sequence[Sequence[int]]
    outcome: Future[list[Vectors]] = field(default_factory=Future)
    vectors: list[Vectors] = field(default_factory=list)
    num_taken: int = 0


class Embedder:
    def __init__(self, encoder: Encoder, norm: int) -> None:
        self.encoder = encoder
        self.norm = norm
        """For the requests that give none."""
        self._orders: deque[_Order] = deque()
        self._is_closed = False
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._loop, name="lastword-embedder", daemon=True)
        self._thread.start()

    def submit(self, inputs: Sequence[Sequence[int]]) -> Future[list[Vectors]]:
        """At least one input, of 1 to `longest_input` tokens each. Cancelling the future drops what is left."""
        order = _Order(inputs)
        with self._changed:
            if self._is_closed:
                raise UnavailableError("the engine has been shut down")
            self._orders.append(order)
            self._changed.notify()
        return order.outcome

    @property
    def num_waiting(self) -> int:
        return len(self._orders)

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify()
        self._thread.join()
        for order in self._orders:
            _fail(order, UnavailableError("the engine has been shut down"))

    def _loop(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._orders or self._is_closed)
                if self._is_closed:
                    return
                taken = self._fill_a_pass()
            if taken:
                self._run(taken)

    def _fill_a_pass(self) -> list[tuple[_Order, Sequence[int]]]:
        """Requests take turns, an input each, so that a small one does not wait for a large one."""
        taken: list[tuple[_Order, Sequence[int]]] = []
        room = self.encoder.pass_size
        while self._orders and len(taken) < self.encoder.most_inputs:
            order = self._orders[0]
            tokens = order.inputs[order.num_taken]
            if taken and len(tokens) > room:
                break
            self._orders.popleft()
            if order.outcome.done():
                continue
            taken.append((order, tokens))
            room -= len(tokens)
            order.num_taken += 1
            if order.num_taken < len(order.inputs):
                self._orders.append(order)
        return taken

    def _run(self, taken: list[tuple[_Order, Sequence[int]]]) -> None:
        try:
            results = self.encoder.run([tokens for _, tokens in taken])
        except Exception as error:
            _LOG.exception("a pass for embeddings failed")
            for order, _ in taken:
                _fail(order, LastwordError(f"the forward pass failed: {error}"))
            return
        for (order, _), vectors in zip(taken, results, strict=True):
            order.vectors.append(vectors)
            if not np.isfinite(vectors).all():
                _fail(order, LastwordError("the model's output is not a number: its file may be damaged"))
            elif len(order.vectors) == len(order.inputs):
                with suppress(InvalidStateError):  # It was cancelled meanwhile.
                    order.outcome.set_result(order.vectors)


def _fail(order: _Order, error: LastwordError) -> None:
    with suppress(InvalidStateError):
        order.outcome.set_exception(error)


def normalised(vectors: Vectors, norm: int) -> Vectors:
    """In llama-server's numbering: -1 leaves each row as it is, 0 scales it to 16 bits, and others are p-norms."""
    if norm < 0:
        return vectors
    exact = vectors.astype(np.float64)
    sizes = np.linalg.norm(exact, norm or np.inf, axis=1, keepdims=True) / (1 if norm else 32760)
    return np.asarray(exact / np.where(sizes > 0, sizes, 1), np.float32)
