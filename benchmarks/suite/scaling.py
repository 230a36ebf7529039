"""Time, pulls, rounds and memory of every round-based algorithm against n."""

from .workloads import ROUND_BASED, SIZES, measure_scaling, scaling_trials


class Scaling:
    params = [list(ROUND_BASED), SIZES]
    param_names = ["algorithm", "n"]

    def setup(self, algorithm, n):
        scaling_trials(algorithm, 1000)(2)  # Compiles.

    def track_seconds_a_trial(self, algorithm, n):
        return measure_scaling(algorithm, n).seconds

    def track_pulls(self, algorithm, n):
        return measure_scaling(algorithm, n, repeats=1).pulls

    def track_rounds(self, algorithm, n):
        return measure_scaling(algorithm, n, repeats=1).rounds

    track_seconds_a_trial.unit = "seconds"
    track_pulls.unit = "pulls"
    track_rounds.unit = "rounds"


class Memory:
    params = [list(ROUND_BASED), [10**3, 10**5, 10**7]]
    param_names = ["algorithm", "n"]

    def setup_cache(self):
        for algorithm in ROUND_BASED:  # Compiles in another process, whose memory does not count.
            scaling_trials(algorithm, 1000)(2)

    def peakmem_one_run(self, algorithm, n):
        scaling_trials(algorithm, n)(1)
