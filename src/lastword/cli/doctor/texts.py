"""Two unlike kinds of varied text, of any length. Each has at least `size` words."""

from __future__ import annotations

import random

_PHRASES = (
    "At dawn|After the storm|In late March|Before the fair|On Sunday|That winter|By noon",
    "the old pilot|a tired clerk|Mira|the miller's son|our neighbour|Captain Osei|a stranger",
    "carried|sold|counted|lost|painted|borrowed|hid|weighed",
    "three barrels|a brass lamp|the letters|some wool|forty eggs|a torn map|her violin",
    "near the bridge.|in Lisbon.|behind the chapel.|without a word.|for the last time.|under the stairs.",
)


def story(size: int) -> str:
    pick = random.Random(0)
    return " ".join(pick.choice(phrases.split("|")) for _ in range(size // 5 + 1) for phrases in _PHRASES)


def table(size: int) -> str:
    pick = random.Random(0)
    return "".join(f"{pick.choice('xyzuv')}[{row}] = {pick.randrange(999)};\n" for row in range(size // 3 + 1))
