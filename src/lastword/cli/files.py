"""Read the files that a command is given."""

from __future__ import annotations

import io
import json
from pathlib import Path
from typing import Any

from lastword.core.errors import SetupError


def decoded(data: bytes) -> str:
    """UTF-8, or the UTF-16 that PowerShell writes. Every line ends in a line feed."""
    return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data)).read()


def read_text(path: str | Path) -> str:
    try:
        return decoded(Path(path).read_bytes())
    except OSError as error:
        raise SetupError(f"{path}: {error.strerror}") from None
    except UnicodeError:
        raise SetupError(f"{path}: the file is not UTF-8 text") from None


def read_json(path: str | Path) -> Any:
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        found = repr(rest.splitlines()[0]) if (rest := error.doc[error.pos :][:30]) else "the end of the file"
        place = f"line {error.lineno}, column {error.colno}"
        raise SetupError(f"{path}: the file is not JSON: {place}: {error.msg}; found {found}") from None
    except (ValueError, RecursionError) as error:
        raise SetupError(f"{path}: the file is not JSON: {error}") from None
