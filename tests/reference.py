"""The models written out plainly from their published formulas, with SciPy and without the engine."""

import numpy as np
from scipy import stats
from scipy.special import expit, logsumexp


def links(model, time, tau, xi, sources):
    """(…, K) for effects (…,) and sources (…, S)."""
    p = model.parameters
    metric, offset = ((1 + p["g"]) ** 2 / p["g"], -np.log(p["g"])) if model.curve.bounded else (1, p["g"])
    return metric * (p["v0"] * (np.exp(xi) * (time - tau))[..., None] + sources @ p["mixing_matrix"]) + offset


def log_visits(model, visits, tau, xi, sources):
    p, total = model.parameters, 0
    for _, visit in visits.iterrows():
        eta = links(model, visit["TIME"], tau, xi, sources)
        for k, (name, law) in enumerate(model.noise_laws.items()):
            value, mean = visit[name], expit(eta[..., k]) if model.curve.bounded else eta[..., k]
            if np.isnan(value):
                continue
            if law == "student":
                total += stats.t.logpdf(value, p["noise_df"][k], mean, p["noise_std"][k])
            elif law.startswith("gaussian"):
                total += stats.norm.logpdf(value, mean, p["noise_std"][k])
            else:
                rate = p["v0"][k] * (1 + p["g"][k]) ** 2 / p["g"][k]
                cuts = np.r_[-np.inf, rate * p.get(f"delays[{name}]", np.zeros(1)), np.inf]
                total += np.log(
                    expit(eta[..., k] - cuts[int(value)]) - expit(eta[..., k] - cuts[int(value) + 1]) + 1e-300
                )
    return total


def cumulative_hazards(model, time, tau, xi, sources, x=0.0):
    """(…, L)."""
    p = model.parameters
    latent = np.maximum(np.exp(xi) * (time - tau), 0)[..., None]
    return (latent / p["nu"]) ** p["rho"] * np.exp(
        sources @ p["zeta"] + x * p.get("hazard_effects", np.zeros((1, 1)))[:, 0]
    )


def hazards(model, time, tau, xi, sources, x=0.0):
    elapsed = np.maximum(time - tau, 1e-300)[..., None]
    return model.parameters["rho"] / elapsed * cumulative_hazards(model, time, tau, xi, sources, x)


def log_event(model, visits, tau, xi, sources):
    """Without event columns, the subject is event-free at the last visit."""
    first = visits.iloc[0]
    end, cause, x = first.get("EVENT_TIME", visits["TIME"].max()), int(first.get("EVENT_BOOL", 0)), first.get("x", 0.0)
    entry = visits["TIME"].min() if model.settings["delayed_entry"] else -np.inf
    total = (
        cumulative_hazards(model, entry, tau, xi, sources, x) - cumulative_hazards(model, end, tau, xi, sources, x)
    ).sum(-1)
    with np.errstate(divide="ignore"):
        return total + np.log(hazards(model, end, tau, xi, sources, x)[..., cause - 1]) if cause else total


def log_prior(model, x, tau, xi, sources):
    p = model.parameters
    shift = {name: x * p.get(f"{name}_effects", np.zeros((1,)))[..., 0] for name in ("tau", "xi", "sources")}
    means = p.get("sources_mean", np.zeros((model.n_sources, 1)))
    by_cluster = [
        np.log(weight)
        + stats.norm.logpdf(tau, p["tau_mean"][c] + shift["tau"], p["tau_std"][c])
        + stats.norm.logpdf(xi, p["xi_mean"][c] + shift["xi"], p["xi_std"][c])
        + stats.norm.logpdf(sources, means[:, c] + shift["sources"]).sum(-1)
        for c, weight in enumerate(p.get("probs", [1.0]))
    ]
    return logsumexp(by_cluster, axis=0)


def log_joint(model, visits, tau, xi, sources):
    """Of one subject's rows and effects."""
    tau, xi, sources = np.asarray(tau), np.asarray(xi), np.asarray(sources)
    total = log_visits(model, visits, tau, xi, sources) + log_prior(
        model, visits.iloc[0].get("x", 0.0), tau, xi, sources
    )
    return total + log_event(model, visits, tau, xi, sources) if model.n_events else total


def posterior_grid(model, visits):
    """For a model without sources: τ, ξ and the weights on a fine grid, and the log-likelihood."""
    tau, xi = np.meshgrid(np.linspace(40, 100, 1501), np.linspace(-2.5, 2.5, 201))
    log_density = log_joint(model, visits, tau, xi, np.zeros((*tau.shape, 0)))
    total = logsumexp(log_density)
    weights = np.exp(log_density - total)
    kept = weights > 1e-12
    return tau[kept], xi[kept], weights[kept], total + np.log(0.04 * 0.025)
