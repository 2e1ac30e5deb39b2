"""What kind of draft a folder holds, and whether it fits the model."""

from __future__ import annotations

from pathlib import Path

from lastword.core.errors import SetupError
from lastword.engines.mlx.heads import mtp
from lastword.engines.mlx.heads.dflash import DFlashHead
from lastword.engines.mlx.heads.dflash_config import DFlashConfig
from lastword.engines.mlx.heads.head import MlxHead, read_weights
from lastword.engines.mlx.network import Network
from lastword.models.documents import read_json
from lastword.models.mlx_folder import Identity, read_identity
from lastword.scheduler.settings import Settings

_MTP_FAMILY = "qwen3_5"
_UNSUPPORTED = {"eagle3": "EAGLE3", "dspark": "DSpark", "assistant": "Assistant"}


def open_head(model: Path, target: Network, settings: Settings) -> MlxHead | None:
    """None if there is no draft, or if it is a model of its own."""
    asked, folder = settings.draft_kind, settings.draft_model or model
    if settings.draft_model is None and asked != "mtp":
        return None
    identity = read_identity(folder)
    kind = _kind(folder, identity)
    is_within = kind == "simple" and asked == "mtp"
    if asked not in (None, kind) and not is_within:
        raise SetupError(f"--spec-type draft-{asked}: {folder} is a draft for --spec-type draft-{kind}")
    if kind == "dflash":
        config = read_json(folder / "config.json", DFlashConfig)
        _check_dflash(folder, config, target)
        return DFlashHead(folder, config, read_weights(folder), target, settings)
    if kind == "simple" and not is_within:
        return None
    weights = mtp.own_weights(read_weights(folder)) if is_within else read_weights(folder)
    if not weights:
        raise SetupError(f"--spec-type draft-mtp: {folder} holds no MTP head; name its repository with -hfd or -md")
    if not all(each.model_type.startswith(_MTP_FAMILY) for each in (identity, read_identity(model))):
        raise SetupError(f"{folder}: on MLX, MTP heads are supported for the {_MTP_FAMILY} architectures only")
    return mtp.MtpHead(folder, weights, target, settings)


def _kind(folder: Path, identity: Identity) -> str:
    names = " ".join([identity.model_type, *identity.architectures]).lower()
    for word, name in _UNSUPPORTED.items():
        if word in names:
            raise SetupError(f"{folder}: {name} drafts are not supported on MLX; use MTP, DFlash or a small model")
    if identity.dflash_config is not None:
        return "dflash"
    return "mtp" if identity.model_type.endswith("_mtp") else "simple"


def _check_dflash(folder: Path, config: DFlashConfig, target: Network) -> None:
    sizes = {
        "width": (config.hidden_size, target.width),
        "vocabulary size": (config.vocab_size, target.num_logits),
        "model's number of layers": (config.num_target_layers or target.num_layers, target.num_layers),
    }
    for name, (own, theirs) in sizes.items():
        if own != theirs:
            raise SetupError(f"{folder}: it was made for another model: its {name} is {own}, not {theirs}")
    if max(layers := config.target_layer_ids) >= target.num_layers:
        raise SetupError(
            f"{folder}: it was made for another model: it reads layers {layers}, and this one has 0 to "
            f"{target.num_layers - 1}"
        )
    if "embed_tokens" not in target.trunk:
        raise SetupError(f"{folder}: it cannot share the embeddings of {target.name}")
