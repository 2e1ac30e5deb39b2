"""Time `lastword extract` beside `lastword run --jsonl` on the same requests, and measure its memory.

Usage: python scripts/extract_costs.py ROWS ... -- FLAGS OF THE MODEL
"""

import csv
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SCHEMA = {
    "type": "object",
    "properties": {"town": {"type": "string", "maxLength": 30}, "hours": {"type": "integer"}},
    "required": ["town", "hours"],
}
INSTRUCTION = "Extract the information from the user's document as JSON."
TOWNS = ("Bergen", "Cork", "Dresden", "Fresno", "Geneva", "Hobart", "Leeds", "Porto")


def cost(folder: Path, *arguments: str) -> str:
    began = time.perf_counter()
    quiet = subprocess.DEVNULL
    process = subprocess.Popen([sys.executable, "-m", "lastword", *arguments], cwd=folder, stdout=quiet)
    _, status, usage = os.wait4(process.pid, 0)
    return f"{time.perf_counter() - began:.1f} s, {usage.ru_maxrss >> 10} MiB, status {status >> 8}"


def measure(folder: Path, rows: int, flags: list[str]) -> None:
    pick = random.Random(rows)
    texts = [
        f"Ticket {n}: in the town of {pick.choice(TOWNS)}, down for {pick.randint(2, 40)} hours." for n in range(rows)
    ]
    (folder / "schema.json").write_text(json.dumps(SCHEMA))
    with (folder / "in.csv").open("w", newline="") as file:
        csv.writer(file).writerows([text] for text in ("text", *texts))
    for confidence, threshold in ((True, "0.5"), (False, "0")):
        lines = (json.dumps({"prompt": text, "confidence": confidence, "on_length": "close"}) for text in texts)
        (folder / "in.jsonl").write_text("\n".join(lines))
        shared = [*flags, "--schema", "schema.json"]
        table = ["--column", "text", "--review-below", threshold, "-o", f"{threshold}.csv", "in.csv"]
        print(f"{rows} rows, confidence {confidence}: extract {cost(folder, 'extract', *shared, *table)};", end=" ")
        print(f"run {cost(folder, 'run', *shared, '-sys', INSTRUCTION, '--jsonl', 'in.jsonl')}", flush=True)


if __name__ == "__main__":
    split = sys.argv.index("--")
    for count in sys.argv[1:split]:
        with tempfile.TemporaryDirectory() as name:
            measure(Path(name), int(count), sys.argv[split + 1 :])
