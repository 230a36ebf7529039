"""How much code a newcomer must read to follow one call: `python -m benchmarks.call_paths`.

It counts the files and the named functions that run, with kernels run as Python.
"""

import contextlib
import os
import sys
import tempfile
from pathlib import Path

import pandas as pd

import fastbandit as fb
from fastbandit.cli.application import app

PACKAGE = str(Path(fb.__file__).parent)


def counted(call):
    codes = set()
    sys.setprofile(lambda frame, event, _: event == "call" and codes.add(frame.f_code))
    call()
    sys.setprofile(None)
    ours = [
        code for code in codes if code.co_filename.startswith(PACKAGE) and code.co_name[0] != "<"
    ]
    return f"{len({code.co_filename for code in ours})} files, {len(ours)} functions"


def main():
    algorithm, arms = fb.PairwiseRacing(epsilon=0.05, delta=0.1), fb.Bernoulli([0.5, 0.4, 0.3])
    print("simulate:", counted(lambda: fb.simulate(algorithm, arms, trials=2, rng=0, workers=1)))
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        experiment = fb.Experiment.create("e.db", algorithm, ["a", "b"], items=100, rng=0)
        scores = pd.DataFrame({"name": "a", "item": experiment.ask().items[0], "reward": 1})
        print("tell on items, from Python:", counted(lambda: experiment.tell(scores)))
        scores.assign(name="b").to_csv("scores.csv", index=False)
        with contextlib.redirect_stdout(None):
            count = counted(
                lambda: app(["experiment", "tell", "e.db", "scores.csv"], standalone_mode=False)
            )
        print("tell on items, as a command:", count)


if __name__ == "__main__":
    if os.environ.get("NUMBA_DISABLE_JIT") != "1":  # So that kernels count. It is read on import.
        os.environ["NUMBA_DISABLE_JIT"] = "1"
        os.execv(sys.executable, sys.orig_argv)
    main()
