"""How to run a model. Importing this does not load libllama."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, NamedTuple

from lastword.core.errors import SetupError

CACHE_TYPES = {"f32": 0, "f16": 1, "q4_0": 2, "q4_1": 3, "q5_0": 6, "q5_1": 7, "q8_0": 8, "iq4_nl": 20, "bf16": 30}
CACHE_TYPES["f8_e4m3"] = 43
AUTOMATIC = -1
"""For `Placement.gpu_layers`: as many as fit. Any other negative number is all."""
DEFAULT_CONTEXT = 32768
_LONGEST_DRAFT = 32
_USUAL_REACH = 4
LARGEST = 2**31 - 1
"""libllama counts in 32 bits."""
RANGES = {
    "context_size": (0, LARGEST),
    "slot_context": (1, LARGEST),
    "slots": (1, 256),
    "threads": (1, 512),
    "batch_threads": (1, 512),
    "batch_size": (1, LARGEST),
    "micro_batch_size": (1, LARGEST),
    "gpu_layers": (-2, LARGEST),
    "checkpoint_mib": (0, LARGEST),
    "longest_draft": (0, 256),
    "shortest_draft": (0, 256),
}
"""The least and the most that each whole number of `Settings` may be, from a flag or from Python."""


def _check_ranges(settings: object) -> None:
    for name, value in vars(settings).items():
        if name not in RANGES or (value is None and getattr(type(settings), name) is None):
            continue
        least, most = RANGES[name]
        if not (isinstance(value, int) and least <= value <= most):
            raise SetupError(f"{name}: {value!r} is not a whole number from {least} to {most}")


class Override(NamedTuple):
    """The tensors whose names hold `pattern` go to the buffer of this name."""

    pattern: str
    buffer: str


class Metadata(NamedTuple):
    key: str
    value: int | float | bool | str


class Adapter(NamedTuple):
    path: Path
    scale: float = 1.0


class HeadFile(NamedTuple):
    """A draft head that is known to fit the model."""

    kind: Literal["mtp", "assistant", "dflash"]
    path: Path
    """It may be the model's own."""
    layers: tuple[int, ...] = ()
    """The model's layers whose inputs it reads."""
    block_size: int = 0


@dataclass(frozen=True)
class Placement:
    """Where a model's weights go, and how they get there."""

    gpu_layers: int = AUTOMATIC
    devices: tuple[str, ...] | None = None
    """None is every GPU."""
    split_mode: Literal["none", "layer", "row", "tensor"] = "layer"
    shares: tuple[float, ...] = ()
    main_gpu: int = 0
    overrides: tuple[Override, ...] = ()
    cpu_expert_layers: int = 0
    cpu_dense_layers: int = 0
    load_mode: Literal["auto", "none", "mmap", "mlock", "mmap+mlock", "dio"] = "auto"
    lazy_mode: Literal["off", "auto", "on"] = "auto"
    repacks: bool = True
    avoids_host_buffers: bool = False
    checks_tensors: bool = False

    def __post_init__(self) -> None:
        _check_ranges(self)


@dataclass(frozen=True)
class Fit:
    is_on: bool = True
    margins_mib: tuple[int, ...] = (1024,)
    """One for all devices, or one for each."""
    least_context: int = 4096
    may_lower_slots: bool = False
    """Whether the user left their number open. Only MLX lowers it."""


@dataclass(frozen=True)
class Rope:
    """The defaults are libllama's words for "as the model says"."""

    scaling: Literal["none", "linear", "yarn"] | None = None
    frequency_base: float = 0.0
    frequency_scale: float = 0.0
    original_context: int = 0
    extrapolation: float = -1.0
    attention_factor: float = -1.0
    beta_fast: float = -1.0
    beta_slow: float = -1.0


@dataclass(frozen=True)
class Embedding:
    is_on: bool = False
    pooling: Literal["none", "mean", "cls", "last", "rank"] | None = None
    """None is the model's own."""
    norm: int = 2


@dataclass(frozen=True)
class Projection:
    """The network that turns images into cells."""

    path: Path | None = None
    is_sought: bool = True
    """Without a `path`, whether the model's own is taken."""
    was_found: bool = False
    """So nobody has asked for it, and the model is served without it if it cannot be loaded."""
    offloads: bool = True
    device: str | None = None
    least_tokens: int = -1
    most_tokens: int = -1
    """For one image, where the projector can vary that. -1 is its own default."""
    cache_mib: int = 256


@dataclass(frozen=True)
class DraftSettings:
    """Where a draft model differs from the model. None is "the same"."""

    placement: Placement = Placement()
    threads: int | None = None
    batch_threads: int | None = None
    micro_batch_size: int | None = None
    key_type: str = "f16"
    value_type: str = "f16"


@dataclass(frozen=True)
class Settings:
    context_size: int | None = None
    """Shared by all slots. 0 is the trained length, and None is that up to `DEFAULT_CONTEXT`."""
    slot_context: int | None = None
    slots: int = 4
    scratch_sequences: int = 16
    """For branches, if the model's memory is all attention."""
    threads: int | None = None
    batch_threads: int | None = None
    batch_size: int = 2048
    micro_batch_size: int = 512
    flash_attention: Literal["on", "off", "auto"] = "auto"
    key_type: str = "f16"
    value_type: str = "f16"
    full_windows: bool = False
    checkpoint_mib: int | None = None
    """None sizes it from the model's checkpoints and the free memory."""
    metadata: tuple[Metadata, ...] = ()
    adapters: tuple[Adapter, ...] = ()
    adapters_start_off: bool = False
    rope: Rope = Rope()
    embedding: Embedding = Embedding()
    projection: Projection = Projection()

    placement: Placement = Placement()
    fit: Fit = Fit()
    rpc_servers: tuple[str, ...] = ()
    numa: Literal["distribute", "isolate", "numactl"] | None = None
    offloads_cache: bool = True
    offloads_operations: bool = True
    expert_cache_mib: int = 0
    expert_cache_cpu_share: float = 0.0

    lookup_drafts: bool = True
    draft_model: Path | None = None
    draft_kind: Literal["simple", "mtp", "dflash"] | None = None
    """None is whatever `draft_model` holds."""
    head: HeadFile | None = None
    """The engine sets it from those two."""
    draft: DraftSettings = DraftSettings()
    longest_draft: int | None = None
    shortest_draft: int = 0
    least_draft_chance: float = 0.0

    def __post_init__(self) -> None:
        _check_ranges(self)

    @property
    def checkpoint_bytes(self) -> int | None:
        return None if self.checkpoint_mib is None else self.checkpoint_mib << 20

    @property
    def draft_limit(self) -> int:
        return _LONGEST_DRAFT if self.longest_draft is None else self.longest_draft

    @property
    def draft_reach(self) -> int:
        """How long a draft every sequence has memory for. A recurrent state needs a copy for each token."""
        if self.head and self.head.block_size:
            return min(self.draft_limit, self.head.block_size - 1)
        if self.head and self.longest_draft is not None:
            return self.longest_draft
        return min(self.draft_limit, _USUAL_REACH) if self.head or self.lookup_drafts or self.draft_model else 0

    def pool_size(self, trained_length: int) -> int:
        """The tokens that all slots share."""
        if self.context_size is not None:
            return self.context_size or trained_length
        return (
            min(self.slots * self.slot_context, LARGEST) if self.slot_context else min(trained_length, DEFAULT_CONTEXT)
        )

    def least_pool_size(self, usual: int) -> int:
        """The smallest that --fit may choose."""
        may_shrink = self.fit.is_on and self.context_size is None and not self.slot_context
        return min(usual, self.fit.least_context) if may_shrink else usual

    def for_draft(self, context_size: int) -> Settings:
        """What belongs to the model's own weights does not carry over."""
        draft = self.draft
        return replace(
            self,
            context_size=context_size,
            scratch_sequences=0,
            placement=draft.placement,
            threads=draft.threads or self.threads,
            batch_threads=draft.batch_threads or draft.threads or self.batch_threads,
            micro_batch_size=draft.micro_batch_size or self.micro_batch_size,
            key_type=draft.key_type,
            value_type=draft.value_type,
            metadata=(),
            adapters=(),
            projection=Projection(),
            expert_cache_mib=0,
        )
