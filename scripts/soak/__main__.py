"""Start a server on loopback, and check that it stays steady under a long mixed load."""

from __future__ import annotations

import argparse
import itertools
import signal
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from queue import Empty, SimpleQueue

from tqdm import tqdm

from lastword.core.errors import LastwordError
from scripts.soak.client import FAULTS, Outcome, carry_out
from scripts.soak.orders import Order, orders
from scripts.soak.subject import Subject, started

_COUNTS = ("answered", "refused", "disconnected", "told to retry", "valid answers", *FAULTS, "leaks")


def whole_number(least: int, most: int) -> Callable[[str], int]:
    def read(text: str) -> int:
        if not text.isdecimal() or not least <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {least} to {most}")
        return int(text)

    return read


def read_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m scripts.soak", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add(
        "-m", "--model", required=True, metavar="PATH", help="a GGUF file; the smaller, the harder the server is driven"
    )
    for flag, least, most, default, meaning in (
        ("--requests", 1, 1_000_000, 5000, "after the warm-up"),
        ("--warm-up", 0, 100_000, 3000, "requests to fill the caches, before memory is first measured"),
        ("--clients", 1, 512, 64, "at once"),
        ("--minutes", 1, 1440, 60, "a soak that takes longer fails"),
        ("--max-growth", 0, 1000, 5, "percent by which memory may grow after the warm-up"),
        ("--seed", 0, 2**31 - 1, 1, "picks the requests"),
    ):
        add(flag, type=whole_number(least, most), default=default, metavar="N", help=f"{meaning} (default: {default})")
    add("flags", nargs="*", metavar="FLAG", help="after --, flags for `lastword serve`")
    return parser.parse_args()


def run(args: argparse.Namespace) -> int:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # So that the server is ended too.
    source, counts, deadline = orders(args.seed), Counter[str](), time.monotonic() + 60 * args.minutes
    with started(["-m", args.model, *args.flags]) as subject:

        def phase(name: str, size: int) -> float:
            """Returns the server's memory once it is idle again."""
            results = _drive(subject, source, size, args.clients, deadline)
            for order, outcomes in tqdm(results, name, size, leave=False, disable=None):
                for outcome, account in outcomes:
                    counts[outcome] += 1
                    if account and counts[outcome] <= 3:
                        tqdm.write(
                            f"{outcome}: {account}\n  for {order.dialect.path} {order.body[:2000]!r}", sys.stderr
                        )
            counts["leaks"] += subject.leaks()
            return subject.memory_mib()

        warm = phase("warm-up", args.warm_up)
        counts = Counter({name: counts[name] for name in (*FAULTS, "leaks")})
        began = time.monotonic()
        last = phase("soak", args.requests)
        seconds = time.monotonic() - began
    failed = [name for name in (*FAULTS, "leaks") if counts[name]]
    if last > warm * (1 + args.max_growth / 100):
        failed.append("memory")
    rows = {
        "requests": f"{args.requests} from {args.clients} clients in {seconds:.0f} s",
        **{name: counts[name] for name in _COUNTS},
        "memory": f"{warm:.1f} MiB after warm-up, {last:.1f} MiB at the end ({last / warm - 1:+.1%})",
        "verdict": f"failed: {', '.join(failed)}" if failed else "steady",
    }
    print("\n".join(f"{name + ':':17}{value}" for name, value in rows.items()))
    return 1 if failed else 0


def _drive(
    subject: Subject, source: Iterator[Order], size: int, clients: int, deadline: float
) -> Iterator[tuple[Order, list[Outcome]]]:
    pending, lock = itertools.islice(source, size), threading.Lock()
    results = SimpleQueue[tuple[Order, list[Outcome]]]()

    def take() -> Order | None:
        with lock:
            return next(pending, None)

    def client() -> None:
        with closing(subject.connect()) as connection:
            for order in iter(take, None):
                results.put((order, carry_out(order, connection, subject.key)))

    for _ in range(clients):
        threading.Thread(target=client, daemon=True).start()
    for done in range(size):
        try:
            yield results.get(timeout=max(deadline - time.monotonic(), 0))
        except Empty:
            raise LastwordError(f"--minutes: the time was up after {done} of {size} requests") from None


if __name__ == "__main__":
    try:
        sys.exit(run(read_arguments()))
    except LastwordError as error:
        print(f"soak: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)
