"""Builds the asv dashboard: `python -m benchmarks.dashboard [--commits N | --quick]`."""

import argparse
import subprocess
import sys

# A few cases of each kind of benchmark, as each case starts a process of its own.
_SAMPLE = r"^kernels|Racing'\)|'top-two', 'gaussian'|'racing', [23]\)|track_cached"


def asv(*words):
    subprocess.run([sys.executable, "-m", "asv", *words], check=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commits", type=int, default=2, help="how many of the latest to measure")
    parser.add_argument("--quick", action="store_true", help="only check that the suite runs")
    options = parser.parse_args()
    asv("machine", "--yes")
    if options.quick:
        asv("run", "--python=same", "--quick", "--dry-run", "--show-stderr", "--bench", _SAMPLE)
        return
    asv("run", "--skip-existing-successful", "--show-stderr", f"HEAD~{options.commits}..HEAD")
    asv("publish")
    print("To see the dashboard, run: asv preview")


if __name__ == "__main__":
    main()
