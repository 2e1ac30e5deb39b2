"""What a pass costs on this machine, and so whether a guess is worth feeding."""

from __future__ import annotations

from lastword.drafting.drafts import Draft

_MEMORY = 0.99
_QUICK_MEMORY = 0.8
_FADING = 0.998
_LONGEST_SHORT_PASS = 8
_GAP_SECONDS = 0.05, 1.0
_PASSES_IN_A_GAP = 24
"""A piece of a prompt reads all experts, which alone takes several times as long as a pass of one token."""
_SLOW_SECONDS = 0.0005, 0.02
_SMALLEST_CHUNK = 64
"""Below this, libllama's attention on a CPU takes a slower path, and a smaller piece can take longer."""


class _Line:
    """Fits `seconds = fixed + per_token * tokens` to recent passes."""

    def __init__(self) -> None:
        self._count = self._x = self._y = self._xx = self._xy = 0.0

    def add(self, tokens: int, seconds: float) -> None:
        self._count = self._count * _MEMORY + 1
        self._x = self._x * _MEMORY + tokens
        self._y = self._y * _MEMORY + seconds
        self._xx = self._xx * _MEMORY + tokens * tokens
        self._xy = self._xy * _MEMORY + tokens * seconds

    def token_cost(self) -> float | None:
        """`per_token / fixed`, or None while the passes are too few or too alike to tell."""
        if self._count <= 8:
            return None
        tokens, seconds = self._x / self._count, self._y / self._count
        if (variance := self._xx / self._count - tokens**2) <= 1:
            return None
        per_token = (self._xy / self._count - tokens * seconds) / variance
        fixed = seconds - per_token * tokens
        return min(max(per_token / fixed, 0.005), 1.0) if fixed > 0 else None

    def fixed_seconds(self, token_cost: float) -> float:
        return self._y / (self._count + token_cost * self._x) if self._count else 0.0


class _ShortPasses:
    """What each short pass costs, in passes of one token.

    No line fits these: one token takes other kernels than several, so on a CPU a second can nearly double the time.
    """

    def __init__(self) -> None:
        self._lone_seconds = 0.0
        self._costs: dict[int, float] = {}

    def add(self, tokens: int, seconds: float) -> None:
        if tokens == 1:
            lone = self._lone_seconds or seconds
            self._lone_seconds = _QUICK_MEMORY * lone + (1 - _QUICK_MEMORY) * min(seconds, 2 * lone)
            # A length that has been given up is measured no more, so its cost fades until it is tried again.
            self._costs = {size: 1 + (cost - 1) * _FADING for size, cost in self._costs.items()}
        elif self._lone_seconds and tokens <= _LONGEST_SHORT_PASS:
            cost = min(seconds / self._lone_seconds, tokens)
            self._costs[tokens] = (self.cost(tokens) + cost) / 2

    def cost(self, tokens: int) -> float:
        return max((cost for size, cost in self._costs.items() if size <= tokens), default=1.0)


class Pacer:
    def __init__(self) -> None:
        self.token_cost = 0.2
        """What one more token adds to a pass, as a share of the pass's fixed cost."""
        self.pass_seconds = 0.0
        """That fixed cost."""
        self._decoding, self._all = _Line(), _Line()
        self._short = _ShortPasses()
        self._prompt_token_seconds = 0.0
        self._waiting_share = 0.0

    def observe(self, tokens: int, seconds: float, reads_prompt: bool = False, waited: float = 0.0) -> None:
        """`waited` is how much of `seconds` the host had nothing to do."""
        self._all.add(tokens, seconds)
        if not reads_prompt:
            self._decoding.add(tokens, seconds)
            self._short.add(tokens, seconds)
        elif tokens >= _SMALLEST_CHUNK:
            self._prompt_token_seconds = seconds / tokens
        # A prompt's tokens cost less than a draft's, so they count only where nothing else tells.
        self.token_cost = self._decoding.token_cost() or self._all.token_cost() or self.token_cost
        self.pass_seconds = self._decoding.fixed_seconds(self.token_cost)
        # A host that fills the whole wait with work sees none, so it is slow to conclude that there is none.
        memory = _QUICK_MEMORY if waited / seconds > self._waiting_share else _MEMORY
        self._waiting_share = self._waiting_share * memory + (1 - memory) * waited / seconds

    @property
    def overlaps(self) -> bool:
        """Whether a pass runs on a device and leaves the host free meanwhile."""
        return self._waiting_share > 0.02

    def slow_seconds(self, sequences: int) -> float:
        """A sequence is slow if its own work in a step takes longer than this."""
        least, most = _SLOW_SECONDS
        # Alone, it can delay only a job that has yet to arrive.
        return min(max(self.pass_seconds / 2, least), most) if sequences > 1 else most

    def prompt_chunk(self, most: int) -> int:
        """How many of a prompt's tokens a pass takes beside a stream: enough to outweigh the pass's fixed cost."""
        if not self._prompt_token_seconds:
            return most
        shortest, longest = _GAP_SECONDS
        seconds = min(max(_PASSES_IN_A_GAP * self.pass_seconds, shortest), longest)
        return min(max(int(seconds / self._prompt_token_seconds), _SMALLEST_CHUNK), most)

    def cost(self, micro_batches: int, tokens: int) -> float:
        """In passes of no tokens."""
        return micro_batches + tokens * self.token_cost

    def is_worth(self, sequences: int, chance: float, tokens: int) -> bool:
        """A right guess saves this sequence's share of a pass; a wrong one wastes its tokens."""
        return chance / sequences > (1 - chance) * tokens * self.token_cost

    def lone_length(self, draft: Draft) -> int:
        """How much of a draft pays beside a token that would otherwise have the pass to itself."""
        return max(draft.choices, key=lambda size: draft.expected(size) - self._short.cost(1 + size))
