"""The page and look-ups with a full store: `python -m benchmarks.store`"""

import contextlib
import os
import statistics
import tempfile
import time
from pathlib import Path

import msgspec

from proxy.config.sources import load_settings
from proxy.monitor.setups import Setups
from proxy.store import findings, history
from proxy.store.database import FIGURES, opened
from tests.support.running import Serve
from tests.support.scripted import MODEL, Scripted, says, with_logprobs

SIZES = (1_000, 100_000, 1_000_000)
ROUNDS = 15
CAUSES = ("model", "model", "sampling", "template", "unexplained")


def fill(data_dir, pair, example, count):
    """Copies of a real finding, with ids of their own, over the last 29 days."""
    now, seconds = time.time(), 29 * 24 * 3600

    def copy(number):
        at, ids = (
            now - seconds * (1 - number / count),
            (os.urandom(12).hex(), f"chatcmpl-{os.urandom(16).hex()}"),
        )
        return msgspec.structs.replace(
            example, at=at, id=ids[0], completion_id=ids[1], cause=CAUSES[number % 5]
        )

    middle = copy(count // 2)
    with opened(data_dir) as store:
        store.execute("PRAGMA cache_size = -500000")
        findings.add(store, [(pair, each) for each in (*map(copy, range(count - 1)), middle)])
        starts = range(int(now) - seconds, int(now), 600)
        history.add(
            store, {(pair, start, name): [9, 1] for start in starts for name in ("gap", "findings", "scored")}
        )
    return middle


def measure(primary, reference, count):
    with tempfile.TemporaryDirectory() as folder:
        data_dir = Path(folder, "driftline")
        with contextlib.closing(Serve(Path(folder), "--primary", primary, "--reference", reference)) as proxy:
            proxy.send(20)
            example = msgspec.convert(proxy.admin.get("/api/findings").json()["findings"][0], findings.Entry)
            settings = load_settings({"primary": primary, "references": reference}, {})
            wanted = fill(data_dir, Setups(settings).pair((MODEL, example.figures.reference)), example, count)
            paths = {
                "the page": "/",
                "the page, 30 days": "/?span=30d",
                "findings of a cause": "/findings?cause=model",
                "look-up by id": f"/finding?id={wanted.id}",
                "look-up by completion": f"/finding?id={wanted.completion_id}",
            }
            print(f"{count:,} findings, {(data_dir / FIGURES).stat().st_size / 1e6:.0f} MB")
            for name, path in paths.items():
                times = [
                    proxy.admin.get(path).raise_for_status().elapsed.total_seconds() * 1000
                    for _ in range(ROUNDS)
                ]
                print(f"  {name:22} {statistics.median(times):5.1f} ms, at most {max(times):.1f}")


def main():
    with (
        contextlib.closing(Scripted(says("He?"))) as primary,
        contextlib.closing(Scripted(with_logprobs("HeX"))) as reference,
    ):
        for count in SIZES:
            measure(primary.url, reference.url, count)


if __name__ == "__main__":
    main()
