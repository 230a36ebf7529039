"""The two main kernels, through their checked fronts."""

import fastbandit as fb

from .workloads import draw_means


class Binomial:
    params = [[1, 30, 100, 3000, 10**9], ["varied", 0.4]]
    param_names = ["m", "p"]

    def setup(self, m, p):
        self.means = draw_means(p)
        self.time_draws(m, p)

    def time_draws(self, m, p):
        fb.binomial(m, self.means, rng=0)


class Selection:
    params = [[1, 100, 8000], ["distinct", "tied"]]
    param_names = ["k", "values"]

    def setup(self, k, values):
        self.values = draw_means("varied").round(2 if values == "tied" else 15)
        self.time_top_k(k, values)

    def time_top_k(self, k, values):
        fb.top_k(self.values, k, rng=0)
