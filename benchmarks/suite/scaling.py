"""Time, pulls, rounds and memory of every round-based algorithm against n."""

from .workloads import POWERS, ROUND_BASED, measure_scaling, scaling_trials


class Scaling:
    params = [list(ROUND_BASED), POWERS]  # asv has no logarithmic x-axis, so it gets the exponent.
    param_names = ["algorithm", "log10_n"]

    def setup(self, algorithm, log10_n):
        scaling_trials(algorithm, 1000)(2)  # Compiles.

    def track_seconds_a_trial(self, algorithm, log10_n):
        return measure_scaling(algorithm, 10**log10_n).seconds

    def track_pulls(self, algorithm, log10_n):
        return measure_scaling(algorithm, 10**log10_n, repeats=1).pulls

    def track_rounds(self, algorithm, log10_n):
        return measure_scaling(algorithm, 10**log10_n, repeats=1).rounds

    track_seconds_a_trial.unit = "seconds"
    track_pulls.unit = "pulls"
    track_rounds.unit = "rounds"


class Memory:
    params = [list(ROUND_BASED), [3, 5, 7]]
    param_names = ["algorithm", "log10_n"]

    def setup_cache(self):
        for algorithm in ROUND_BASED:  # Compiles in another process, whose memory does not count.
            scaling_trials(algorithm, 1000)(2)

    def peakmem_one_run(self, algorithm, log10_n):
        scaling_trials(algorithm, 10**log10_n)(1)
