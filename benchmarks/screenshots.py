"""The page on real engines, empty, healthy and drifting: `python -m benchmarks.screenshots FOLDER`

One replica of two is given 4-bit weights halfway through.
"""

import contextlib
import itertools
import shutil
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

from benchmarks.detection.rig import Rig
from benchmarks.detection.workloads import chats
from tests.support.shim import Shim

TRAFFIC = chats((0, 0, 0.7), max_tokens=32)


class Balancer(Shim):
    def __init__(self, replicas):
        super().__init__(replicas["gpu-1"])
        self.replicas, self._turns = replicas, itertools.cycle(replicas)

    def choose(self):
        name = next(self._turns)
        return self.replicas[name], [("X-Replica", name)]


def main(folder):
    with contextlib.ExitStack() as stack, sync_playwright() as playwright:
        rig = Rig(stack)
        stack.enter_context(rig.row)
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_viewport_size({"width": 1120, "height": 400})
        balancer = stack.enter_context(
            contextlib.closing(Balancer(dict.fromkeys(["gpu-1", "gpu-2"], rig.llama())))
        )
        proxy = rig.serve(
            balancer.url,
            references=[f"{rig.reference} name=float32"],
            replica_header="x-replica",
            capture=True,
        )

        def shoot(name, path="/"):
            page.goto(proxy.admin_url + path)
            for scheme in ("light", "dark"):
                page.emulate_media(color_scheme=scheme)
                page.screenshot(path=folder / f"{name}-{scheme}.png", full_page=True)

        shoot("empty")
        rig.send(proxy, TRAFFIC(48, 0), 2)
        shoot("healthy")
        balancer.replicas["gpu-2"] = rig.llama(weights="Q4_0")
        rig.send(proxy, TRAFFIC(48, 1), 2)
        shoot("drifting")
        shoot("findings", "/findings")
        found = proxy.admin.get("/api/findings").json()["findings"]
        shoot("finding", "/finding?id=" + next(each["id"] for each in found if each["check"] == "gap"))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
