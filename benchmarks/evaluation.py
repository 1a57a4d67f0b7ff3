"""`driftline eval` on the bundled engine beside lm-eval's transformers backend: the same strings, in turn.

`python -m benchmarks.evaluation FILE [QUESTIONS]`. Neither side's time includes loading the model.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from proxy.offline.evaluate.command import exam_from
from tests.engines.programs import HOME
from tests.support.running import SMOL, Finished

LM_EVAL = """
import json, sys, time
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM

model = HFLM(sys.argv[1], dtype="float32", device="cpu")
asks = [Instance("loglikelihood", {}, tuple(pair), at) for at, pair in enumerate(json.load(sys.stdin))]
started = time.perf_counter()
values = [value for value, _ in model.loglikelihood(asks, disable_tqdm=True)]
print(json.dumps({"seconds": time.perf_counter() - started, "values": values}))
"""


def main(path, questions="200"):
    path = Path(path).resolve()
    with tempfile.TemporaryDirectory() as folder:
        flags = ("--backend", f"transformers:{SMOL} device=cpu", "--limit", questions, "--json")
        (ours,) = Finished(folder, "eval", path, *flags).json["backends"]
    exam = exam_from(path, 20, int(questions))
    strings = [(exam.preamble + each.context, ending) for each in exam.questions for ending in each.endings]
    command = [HOME / "lm_eval/bin/python", "-c", LM_EVAL, SMOL]
    run = subprocess.run(command, input=json.dumps(strings), stdout=subprocess.PIPE, text=True, check=True)
    theirs = json.loads(run.stdout.splitlines()[-1])
    difference = np.abs(np.concatenate(ours["loglikelihoods"]) - theirs["values"]).max()
    print(f"{len(strings)} endings; the largest difference in log-likelihood is {difference:.6f}")
    ratio = theirs["seconds"] / ours["latency"]
    print(f"Driftline {ours['latency']:.1f} s, lm-eval {theirs['seconds']:.1f} s: {ratio:.1f} times as fast")


main(*sys.argv[1:])
