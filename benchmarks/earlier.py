"""Times each one-thread comparison now and at an earlier commit, to find what has become slower.

`python -m benchmarks.earlier REVISION [WORD ...]` prints today's time over that commit's, for the
comparisons that both have. With words, it times only those whose table or name has one of them.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

_PAIRS = 7
# Each side runs this in its own checkout, so it may use only what every commit has.
_SERVER = """
import json, sys, time
from benchmarks.comparisons import COMPARISONS
jobs = {f"{it.table}: {it.name}": it for it in COMPARISONS if "workers" not in it.table}
print(json.dumps(list(jobs)), flush=True)
for line in sys.stdin:
    job, start = jobs[json.loads(line)], time.process_time()
    job.ours(job.units)
    print((time.process_time() - start) / job.units, flush=True)
"""


def _server(checkout):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    variables = os.environ | {"PYTHONPATH": str(checkout)}
    return subprocess.Popen([sys.executable, "-c", _SERVER], cwd=checkout, env=variables, **pipes)


def _seconds(server, name):
    print(json.dumps(name), file=server.stdin, flush=True)
    return float(server.stdout.readline())


def main(revision, *words):
    here = Path(__file__).parents[1]
    if hasattr(os, "sched_setaffinity"):  # The cores of a shared machine differ in speed.
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    with tempfile.TemporaryDirectory() as there:
        archive = subprocess.check_output(["git", "archive", revision], cwd=here)
        subprocess.run(["tar", "-x", "-C", there], input=archive, check=True)
        with _server(here) as now, _server(there) as then:
            names, old_names = (json.loads(side.stdout.readline()) for side in (now, then))
            for name in names:
                if name in old_names and (not words or any(word in name for word in words)):
                    ratios = [_seconds(now, name) / _seconds(then, name) for _ in range(_PAIRS + 1)]
                    print(f"{statistics.median(ratios[1:]):.2f}  {name}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
