"""The parts beyond Leaspy's for one subject, by dense matrices and brute force, with SciPy and without the engine.

Effects are a dictionary of draws (M,), named as in `personalize`. Values are on the model's scale.
"""

from functools import cached_property

import numpy as np
from numpy.polynomial.legendre import leggauss
from scipy import stats
from scipy.integrate import cumulative_trapezoid
from scipy.interpolate import CubicSpline
from scipy.special import expit, log_ndtr, log_softmax, logsumexp, ndtr, ndtri_exp, softmax

from tests import reference

ROOTS, WEIGHTS = leggauss(16)


def natural_spline(x, knots, bends):
    """0 at the outer knots, and straight beyond them."""
    spline, inside = CubicSpline(knots, [0, *bends, 0], bc_type="natural"), np.clip(x, knots[0], knots[-1])
    return spline(inside) + spline(inside, 1) * (x - inside)


class Subject:
    def __init__(self, model, visits):
        self.model, self.p, self.scales = model, model.parameters, model.blueprint.scales
        self.visits, self.first, self.times = visits, visits.iloc[0], visits["TIME"].to_numpy()
        self.names, self.entry, self.x = list(model.outcomes), self.times[0], self.first.get("x", 0.0)
        self.values = np.column_stack([each.scale(visits[name]) for name, each in model.outcomes.items()])
        self.association, self.random = model.blueprint.association, np.random.default_rng(0)
        followed = {*self.association.get("value", ()), *self.association.get("slope", ())}
        self.sampled = [name for name in self.names if name in followed or (not model.curve and model.n_clusters > 1)]
        self.kinds = [kind for kind in ("level", "slope") if f"{kind}_std" in self.p]
        self.leading = ["xi", "tau", *(f"sources_{m}" for m in range(model.n_sources))] if model.curve else []
        self.effect_names = self.leading + [f"{kind}_{name}" for kind in self.kinds for name in self.sampled]

    def get(self, name, k):
        """One outcome's, cause's or cluster's number; 0 if the model lacks it."""
        return self.p[name][k].item() if name in self.p else 0.0

    def clock(self, effects):
        sources = np.array([effects[name] for name in self.leading[2:]]).reshape(-1, len(effects["xi"])).T
        return effects["tau"], effects["xi"], sources

    def line_root(self, k):
        level, slope, correlation = (self.get(name, k) for name in ("level_std", "slope_std", "correlation"))
        return np.array([[level, 0], [slope * correlation, slope * np.sqrt(1 - correlation**2)]])

    def cluster_laws(self):
        """Each cluster's log weight, and the mean and a root of the covariance of the effects in it."""
        p, size, count = self.p, len(self.effect_names), self.model.n_clusters
        odds = np.log(p.get("probs", [1.0])) + self.x * p.get("cluster_effects", np.zeros((1, 1)))[:, 0]
        for c, log_weight in enumerate(log_softmax(odds)):
            mean, root = np.zeros(size), np.eye(size)
            if self.leading:
                mean[:2] = [p[f"{name}_mean"][c] + self.x * self.get(f"{name}_effects", 0) for name in ("xi", "tau")]
                mean[2 : len(self.leading)] = p["sources_mean"][:, c] if count > 1 else 0
                root[:2, :2] = np.diag([p["xi_std"][c], p["tau_std"][c]])
                if "xi_on_tau" in p:
                    root[0, 1 : len(self.leading)] = np.r_[p["xi_on_tau"] * p["tau_std"][c], p["xi_on_sources"]]
            for name in self.sampled:
                rows = [self.effect_names.index(f"{kind}_{name}") for kind in self.kinds]
                root[np.ix_(rows, rows)] = self.line_root(self.names.index(name))[: len(rows), : len(rows)]
            yield log_weight, root @ p["personal_mean"][:, c] if "personal_mean" in p else mean, root

    def by_cluster(self, effects):
        points = np.column_stack([effects[name] for name in self.effect_names])
        laws = self.cluster_laws()
        return np.array([w + stats.multivariate_normal.logpdf(points, mean, root @ root.T) for w, mean, root in laws])

    def signal(self, k, t, effects):
        """(M,) or (1,): all but the noise and the deviations that are integrated out."""
        p, scales, name, since = self.p, self.scales, self.names[k], t - self.entry
        total = np.array([self.get("intercept", k)])
        if self.leading:
            total = expit(reference.links(self.model, t, *self.clock(effects))[:, k])
            if "low_end" in p:
                total = p["low_end"][k] + (p["high_end"][k] - p["low_end"][k]) * total
        total = total + self.get("time_slope", k) * (t - scales.origin) + self.get("entry_slope", k) * since
        for bend, x, knots in (("time_bend", t, scales.time_knots), ("entry_bend", since, scales.entry_knots)):
            total = total + (natural_spline(x, knots, p[bend][k]) if bend in p else 0)
        total = total + self.x * (self.get("level_effects", k) + self.get("slope_effects", k) * since)
        if "visit_effects" in p:
            total = total + self.get("visit_effects", k) * self.visits["dose"].iloc[max((self.times <= t).sum() - 1, 0)]
        return total + effects.get(f"level_{name}", 0) + effects.get(f"slope_{name}", 0) * since

    def transformed(self, k, y):
        """h and h′, by integrating the slopes."""
        if "transform_slope" not in self.p:
            return y, np.ones_like(y)
        knots, grid = self.scales.transform_knots[self.names[k]], np.linspace(-3, 4, 140_001)
        slopes = np.interp(grid, knots, self.p["transform_slope"][k])
        heights = cumulative_trapezoid(slopes, grid, initial=0)
        low, high = np.interp([knots[0], knots[-1]], grid, heights)
        unit = (knots[-1] - knots[0]) / (high - low)
        return knots[0] + unit * (np.interp(y, grid, heights) - low), unit * np.interp(y, grid, slopes)

    def covariance(self, k, times):
        levers = np.column_stack([np.ones_like(times), times - self.entry]) @ self.line_root(k)
        waits = np.abs(times[:, None] - times) / (self.get("serial_range", k) or 1)
        return levers @ levers.T * (self.names[k] not in self.sampled) + self.get("serial_std", k) ** 2 * np.exp(-waits)

    def noise_variances(self, k, shape):
        """Student's noise is normal given a drawn precision."""
        nu = self.get("noise_df", k)
        return self.p["noise_std"][k] ** 2 / (
            self.random.gamma(nu / 2, 2 / nu, shape) if nu else np.ones((1, shape[1]))
        )

    def conditioned(self, k, effects, count, asked=()):
        """The log density of an outcome's values, and the mean and covariance of its trajectory at the `asked` times.

        Censored values come last, and each is drawn from beyond its limit (the GHK simulator).
        """
        y, outcome = self.values[:, k], self.model.outcomes[self.names[k]]
        sides = ((y >= 1) * 1 - (y <= 0)) * outcome.declared
        seen = [j for j in np.argsort(abs(sides), kind="stable") if not np.isnan(y[j])]
        times, (heights, slopes) = np.r_[self.times[seen], asked], self.transformed(k, y[seen])
        mean = np.array([np.broadcast_to(self.signal(k, t, effects), count) for t in times]).reshape(-1, count).T
        covariance, total = self.covariance(k, times)[None], np.full(count, np.log(slopes[sides[seen] == 0]).sum())
        for side, height, noise in zip(
            sides[seen], heights, self.noise_variances(k, (count, len(seen))).T, strict=True
        ):
            std = np.sqrt(covariance[:, 0, 0] + noise)
            e, gain = (height - mean[:, 0]) / std, covariance[:, 0, 1:] / std[:, None]
            total += log_ndtr(-side * e) if side else stats.norm.logpdf(e) - np.log(std)
            if side:
                e = -side * ndtri_exp(log_ndtr(-side * e) + np.log(self.random.random(count)))
            mean, covariance = mean[:, 1:] + gain * e[:, None], covariance[:, 1:, 1:] - gain[:, None] * gain[..., None]
        return total, mean, covariance

    def hazards(self, t, effects, latest=None):
        """(M, L)."""
        p, scales, knots = self.p, self.scales, self.scales.hazard_knots
        if not self.association:
            return reference.hazards(self.model, t, *self.clock(effects), self.x)
        x, middle = t - self.entry * (self.model.settings["hazard_time"] != "age"), (knots[0] + knots[-1]) / 2
        total = np.log(p["baseline_hazard"])[None] + self.x * p.get("hazard_effects", np.zeros((1, 1)))[:, 0]
        if "rho" in p:
            total += (p["rho"] - 1) * np.log(x / middle)
        else:
            total += p["baseline_slope"] * (x - middle) + [natural_spline(x, knots, row) for row in p["baseline_bend"]]
        for kind, names in self.association.items():
            for k in map(self.names.index, names):
                outcome, centre = self.model.outcomes[self.names[k]], scales.centres[self.names[k]]
                if kind == "latest":
                    known = self.values[(self.times < t) & ~np.isnan(self.values[:, k]), k]
                    marker = (np.r_[centre, known][-1:] if latest is None else latest[k]) - centre
                elif kind == "value":
                    marker = self.signal(k, t, effects) - centre
                else:
                    marker = (self.signal(k, t + 1e-4, effects) - self.signal(k, t - 1e-4, effects)) / 2e-4
                own_units = outcome.worst - outcome.best if outcome.declared else 1
                total = total + marker[:, None] * own_units * p[f"{kind}_association"][:, k]
        return np.exp(total)

    def accumulated(self, start, end, effects, latest=None):
        """(M, L)."""
        if not self.association:
            ends = [reference.cumulative_hazards(self.model, t, *self.clock(effects), self.x) for t in (start, end)]
            return ends[1] - ends[0]
        edges, unit = np.r_[start, self.times[(start < self.times) & (self.times < end)], end], (ROOTS + 1) / 2
        terms = (
            self.hazards(low + width * node**3, effects, latest) * width * 1.5 * node**2 * weight
            for low, width in zip(edges, np.diff(edges), strict=False)
            for node, weight in zip(unit, WEIGHTS, strict=True)
            if width > 0
        )
        return sum(terms, np.zeros((1, self.model.n_events)))

    def incidence(self, start, end, effects, latest=None):
        """(M, L), by the midpoint rule."""
        edges, alive, total = start + (end - start) * np.linspace(0, 1, 101) ** 2, 1.0, 0.0
        for low, width in zip(edges, np.diff(edges), strict=False):
            piece = self.hazards(low + width / 2, effects, latest) * width + 1e-300
            dying = -alive * np.expm1(-piece.sum(1, keepdims=True))
            total, alive = total + dying * piece / piece.sum(1, keepdims=True), alive - dying
        return total

    @property
    def exit(self):
        return self.first.get("EVENT_TIME", self.times[-1])

    def log_event(self, effects):
        cause, after = int(self.first.get("EVENT_BOOL", 0)), self.first.get("EVENT_AFTER", np.nan)
        total = -self.accumulated(self.entry, np.fmin(after, self.exit), effects).sum(1)
        if not cause:
            return total
        found = self.hazards(self.exit, effects) if np.isnan(after) else self.incidence(after, self.exit, effects)
        return total + np.log(found[:, cause - 1] + 1e-300)

    def log_rest(self, effects):
        """Of all but the measurements."""
        prior = logsumexp(self.by_cluster(effects), 0) if self.effect_names else 0.0
        return prior + (self.log_event(effects) if self.model.n_events else 0.0)

    def log_joint(self, effects, count):
        return self.log_rest(effects) + sum(self.conditioned(k, effects, count)[0] for k in range(len(self.names)))

    @cached_property
    def proposals(self, count=2**14):
        """Draws of the effects and their log density, from a wide law around the posterior."""
        if not self.effect_names:
            return {}, np.zeros(count)
        _, means, roots = map(np.array, zip(*self.cluster_laws(), strict=True))
        mean, covariance = means.mean(0), (roots @ roots.transpose(0, 2, 1)).mean(0) + np.diag(means.var(0))
        uniform = stats.qmc.Sobol(len(mean), seed=0).random(count)
        standard, log_standard = stats.t.ppf(uniform, 4), stats.t.logpdf(stats.t.ppf(uniform, 4), 4).sum(1)
        for last in (False, False, True):
            root, size = np.linalg.cholesky(covariance), count if last else count // 4
            points, log_proposal = mean + standard[:size] @ root.T, log_standard[:size] - np.log(root.diagonal()).sum()
            points[:, : len(self.leading[:1])].clip(-8, 8, out=points[:, : len(self.leading[:1])])  # or e^ξ overflows
            effects = dict(zip(self.effect_names, points.T, strict=True))
            if not last:
                weights = softmax(self.log_joint(effects, size) - log_proposal)
                mean, covariance = weights @ points, np.cov(points.T, aweights=weights, ddof=0) + 0.01 * covariance
        return effects, log_proposal


class Posterior:
    """By importance sampling, with each outcome's trajectory at the `asked` times."""

    def __init__(self, subject, asked=()):
        self.subject, (self.effects, log_proposal) = subject, subject.proposals
        self.count = len(log_proposal)
        each = [subject.conditioned(k, self.effects, self.count, asked) for k in range(len(subject.names))]
        densities, self.means, self.covariances = zip(*each, strict=True)
        log_weights = sum(densities) + subject.log_rest(self.effects) - log_proposal
        self.weights, self.log_likelihood = softmax(log_weights), logsumexp(log_weights) - np.log(self.count)

    def below(self, k, place, value, noisy=True):
        """(M,): the chance that a measurement, or else the trajectory, is below `value` at one of the asked times."""
        noise = self.subject.noise_variances(k, (self.count, 1))[:, 0] if noisy else 1e-14
        gap = self.subject.transformed(k, np.array(value))[0] - self.means[k][:, place]
        return ndtr(gap / np.sqrt(self.covariances[k][:, place, place] + noise))


def subjects_of(model, data):
    return {id: Subject(model, visits) for id, visits in data.to_dataframe().groupby("ID")}
