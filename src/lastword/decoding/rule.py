"""What a rule is, and what it may ask of the decoder. A rule reads the transcript, and only the decoder changes it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Generator, Sequence
from typing import NamedTuple, TypeVar

from lastword.decoding.branch import Branch, Outcome
from lastword.decoding.sampler import Logits, Mask

T = TypeVar("T")
Searching = Generator[list[Branch], list[Outcome], T]
"""Work that yields branches, is sent their outcomes in the same order, and at last returns a result."""


class Wish(NamedTuple):
    """The model's likeliest next token."""

    token: int
    is_refused: bool
    """By the grammar."""
    logprob: float = 0.0
    """Known only where a rule may reject the token."""


class Force(NamedTuple):
    """Add these tokens."""

    tokens: Sequence[int]


class Rewind(NamedTuple):
    """Keep the first `size` steps, and add `tokens`. If there are none, the model chooses again there."""

    size: int
    tokens: Sequence[int] = ()
    is_value: bool = False
    """Whether the tokens stand for the model's own choice of a value, so that a guard may ask for another."""


class Finish(NamedTuple):
    """End the turn."""

    is_complete: bool
    """Whether all that the client gets is whole, and not cut by the token limit or a loop."""
    closing: Rewind | None = None
    """What makes the turn valid."""


class Chore(NamedTuple):
    """Do slow work on a thread where it delays no other request, and then the action that it returns."""

    work: Callable[[], Action | None]


class Search(NamedTuple):
    """Run the branches that `work` asks for, and then do the action that it returns. `work` runs as a chore does."""

    work: Searching[Action | None]
    ahead: int = 0
    """Steps that the turn may add meanwhile. The result takes effect after them, however fast the branches ran."""


Action = Force | Rewind | Finish | Chore | Search


class Rule:
    """One correction. The hooks stand in the order of a step, and a rule overrides those that it needs."""

    notes: Sequence[str] = ()
    """For the client."""

    @property
    def hold(self) -> int | None:
        """The earliest step to which the rule may still go back. It may be the next step, which is not yet written."""
        return None

    def banned(self) -> Collection[int]:
        """Tokens that may not come next. This is asked while the model's pass is still running."""
        return ()

    def before_choice(self, wish: Wish) -> Action | None:
        """An action takes the place of the choice. After a chore or a search with no result, the choice is made."""
        return None

    def narrow(self, logits: Logits, mask: Mask) -> Mask:
        """The tokens of `mask` that are valid by this rule."""
        return mask

    def steer(self, wish: Wish, logits: Logits, mask: Mask) -> Mask:
        """The valid tokens that are nearest to what the model meant."""
        return mask

    def vetoes(self, token: int) -> bool:
        """Whether the sampled token must be drawn again. For checks that are too slow to apply to a whole mask."""
        return False

    def at_dead_end(self) -> Action | None:
        """No token is left to choose."""
        return None

    def before_append(self, token: int) -> Action | None:
        """An action takes the place of the chosen token. After a search with no result, the token is appended."""
        return None

    def appended(self) -> None:
        """The transcript has one more token."""

    def after_token(self) -> Action | None:
        """Called after each choice, and after each run of forced tokens. The first rule with an action has its way."""
        return None

    def rewound(self, size: int) -> None:
        """The transcript has been cut back to `size` steps."""
