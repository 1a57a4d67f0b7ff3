"""Prints a line for each row: when the alarm came, what it named, and what simpler rules would have said."""

import argparse
import contextlib
import re
import sys

from benchmarks.detection.rig import Rig
from benchmarks.detection.rows import CONTROLS, FAULTS
from tests.support.running import SMOL

HEADER = ("Row", "Sent", "Alarm at", "Right from", "Verdict", "Exact match fails", "Top-5 fails", "")


def line(row, outcome):
    status = outcome.status
    passing = outcome.ever_named - {*status["causes"], "unexplained"}
    verdict = ", ".join(status["causes"]) or status["verdict"]
    # vLLM's own tests accept a first mismatch that is among the other side's five best tokens.
    greedy = [each for each in outcome.comparisons if each["greedy"]]
    inexact = sum(not each["exact_match"] for each in greedy)
    outside = sum(each.get("divergence_rank", 1) > 5 for each in greedy)
    return (
        row.name,
        sum(status["shadows"].values()),
        outcome.first_alarm or "-",
        outcome.right_since or "-",
        verdict + (f" (first {', '.join(sorted(passing))})" if passing else ""),
        *(f"{count} of {len(greedy)}" if greedy else "-" for count in (inexact, outside)),
        "" if outcome.right else "**miss**",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="?", default="", help="a pattern for the names of the rows to run")
    parser.add_argument("--model", default=SMOL, choices=[SMOL, SMOL.replace("135M", "360M")])
    parser.add_argument("--seed", type=int, default=0, help="picks the prompts")
    parser.add_argument("--sentences", action="store_true", help="also print each verdict's summary")
    options = parser.parse_args()
    misses = 0
    print("|", " | ".join(HEADER), "|\n|" + "---|" * len(HEADER))
    with contextlib.ExitStack() as stack:
        rig = Rig(stack, options.model)
        for row in (row for row in (*FAULTS, *CONTROLS) if re.search(options.rows, row.name)):
            outcome = rig.run(row, options.seed)
            misses += not outcome.right
            print("|", " | ".join(map(str, line(row, outcome))), "|", flush=True)
            for pair in outcome.status["pairs"] if options.sentences else ():
                print(
                    "   ",
                    pair.get("summary"),
                    pair.get("notes"),
                    pair["reasons"],
                    file=sys.stderr,
                    flush=True,
                )
    return bool(misses)


sys.exit(main())
