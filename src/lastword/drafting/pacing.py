"""What a pass costs on this machine, and so whether a guess is worth feeding."""

from __future__ import annotations

import math

from lastword.drafting.drafts import Draft

_MEMORY = 0.99
_STRIDE_MEMORY = 0.95
_QUICK_MEMORY = 0.8
_FADING = 0.9995
_LONGEST_SHORT_PASS = 8
_EVEN_ODDS = 0.5
_GAP_SECONDS = 0.05, 1.0
_PASSES_IN_A_GAP = 24
"""A piece of a prompt reads all experts, which alone takes several times as long as a pass of one token."""
_SLOW_SECONDS = 0.0005, 0.02
_SMALLEST_CHUNK = 64
"""Below this, libllama's attention on a CPU takes a slower path, and a smaller piece can take longer."""


def _blend(old: float, new: float, memory: float) -> float:
    return memory * old + (1 - memory) * new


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
        return min(max(per_token / fixed, 0.005), 1.0) if fixed > 0 else 1.0

    def fixed_seconds(self, token_cost: float) -> float:
        return self._y / (self._count + token_cost * self._x) if self._count else 0.0


class _ShortPasses:
    """What each short pass costs, in passes of one token.

    No line fits these: one token takes other kernels than several, so on a CPU a second can double the time.
    """

    def __init__(self) -> None:
        self.lone_seconds = 0.0
        self._costs: dict[int, float] = {}
        self._num_lone = 0

    def add(self, tokens: int, seconds: float) -> None:
        if tokens == 1:
            lone = self.lone_seconds or seconds
            self.lone_seconds = _blend(lone, min(seconds, 2 * lone), _QUICK_MEMORY)
            self._num_lone += 1
        elif self.lone_seconds and tokens <= _LONGEST_SHORT_PASS:
            self._fade()
            cost = min(seconds / self.lone_seconds, 2 * tokens)
            self._costs[tokens] = (self._costs.get(tokens, cost) + cost) / 2

    def _fade(self) -> None:
        """A length that has been given up is measured no more, so its cost fades until it is tried again."""
        left, self._num_lone = _FADING**self._num_lone, 0
        self._costs = {size: 1 + (cost - 1) * left for size, cost in self._costs.items()}

    def cost(self, tokens: int) -> float:
        self._fade()
        return max((cost for size, cost in self._costs.items() if size <= tokens), default=1.0)


class _Reshaping:
    """A pass of another length than the last needs a new graph, which a GPU may also have to capture again."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self.tokens = 0
        """Of the last pass."""
        self._first_seconds = 0.0
        """Of the last pass, if it had a new length."""

    def without(self, tokens: int, seconds: float) -> float:
        """What this pass would have taken after one of the same length."""
        is_new, self.tokens = tokens != self.tokens, tokens
        if self._first_seconds and not is_new:
            excess = min(max(self._first_seconds - seconds, 0.0), seconds / 2)
            self.seconds = _blend(self.seconds, excess, _QUICK_MEMORY)
        self._first_seconds = seconds * is_new
        return max(seconds - self.seconds * is_new, seconds / 2)


class Pacer:
    def __init__(self) -> None:
        self.token_cost = 0.2
        """What one more token adds to a pass, as a share of the pass's fixed cost."""
        self.pass_seconds = 0.0
        """That fixed cost."""
        self._decoding, self._all = _Line(), _Line()
        self._short = _ShortPasses()
        self._reshaping = _Reshaping()
        self._strides = {False: 1.0, True: 1.0}
        """How many tokens a pass has lately settled for a sequence: in prose, and in data."""
        self._prompt_token_seconds = 0.0
        self._waiting_share = 0.0

    def observe(self, tokens: int, seconds: float, reads_prompt: bool = False, waited: float = 0.0) -> None:
        """`waited` is how much of `seconds` the host had nothing to do."""
        # A host that fills the whole wait with work sees none, so it is slow to conclude that there is none.
        memory = _QUICK_MEMORY if waited / seconds > self._waiting_share else _MEMORY
        self._waiting_share = _blend(self._waiting_share, waited / seconds, memory)
        seconds = self._reshaping.without(tokens, seconds)
        if not reads_prompt:
            self._short.add(tokens, seconds)
        elif tokens >= _SMALLEST_CHUNK:
            self._prompt_token_seconds = seconds / tokens
        if tokens > 1:
            self._all.add(tokens, seconds)
            if not reads_prompt:
                self._decoding.add(tokens, seconds)
            # A prompt's tokens cost less than a draft's, so they count only where nothing else tells.
            self.token_cost = self._decoding.token_cost() or self._all.token_cost() or self.token_cost
        self.pass_seconds = self._decoding.fixed_seconds(self.token_cost) or self._short.lone_seconds

    def observe_stride(self, in_data: bool, tokens: float) -> None:
        self._strides[in_data] = _blend(self._strides[in_data], tokens, _STRIDE_MEMORY)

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
        seconds = min(max(_PASSES_IN_A_GAP * (self._short.lone_seconds or self.pass_seconds), shortest), longest)
        return min(max(int(seconds / self._prompt_token_seconds), _SMALLEST_CHUNK), most)

    def cost(self, micro_batches: int, tokens: int) -> float:
        """In passes of no tokens."""
        return micro_batches + tokens * self.token_cost

    def share_seconds(self, sequences: int) -> float:
        """One sequence's share of a pass's fixed cost."""
        return min(self.pass_seconds / max(sequences, 1), self._short.lone_seconds or math.inf)

    def _token_worth(self, sequences: int, in_data: bool) -> float:
        """What a token costs if no draft settles it now: itself, and its share of a later pass."""
        return self.token_cost + 1 / (sequences * self._strides[in_data])

    def least_chance(self, sequences: int, in_data: bool) -> float:
        """Below this, a drafted token costs more than it saves. In lone prose, it competes with passes of one token."""
        least = self.token_cost / self._token_worth(sequences, in_data)
        if sequences > 1 or in_data:
            return least
        return max(least, min((self._short.cost(_LONGEST_SHORT_PASS) - 1) / (_LONGEST_SHORT_PASS - 1), _EVEN_ODDS))

    def lone_length(self, draft: Draft, in_data: bool) -> int:
        """How much of a draft pays beside a token that would otherwise have the pass to itself."""
        lone = self._short.lone_seconds / self.pass_seconds if self._short.lone_seconds else self.cost(1, 1)
        worth = min(self._token_worth(1, in_data), lone)

        def gain(size: int) -> float:
            beyond = max(1 + size - _LONGEST_SHORT_PASS, 0) * self.token_cost
            return draft.expected(size) * worth - self._short.cost(1 + size) * lone - beyond

        return max(draft.choices, key=gain)

    def pays_for_reshaping(self, plain_tokens: int, drafts: list[tuple[Draft, bool]]) -> bool:
        """Between plain passes of one length, drafts cost two new graphs. Each draft comes with its `in_data`."""
        if plain_tokens != self._reshaping.tokens or not self.pass_seconds:
            return True
        gains = (
            draft.expected() * self._token_worth(plain_tokens, in_data) - len(draft.tokens) * self.token_cost
            for draft, in_data in drafts
        )
        return sum(gains) * self.pass_seconds >= 2 * self._reshaping.seconds
