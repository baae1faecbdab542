"""What the search tried, what it chose and why, in words."""

from leaspy_lib.data.problems import count
from leaspy_lib.models.auto.candidates import Candidate, Recipe
from leaspy_lib.models.auto.choice import covers, relative_losses
from leaspy_lib.models.auto.search import Standing
from leaspy_lib.models.blueprint import Blueprint
from leaspy_lib.models.covariates import FIRST_AGE

DEVIATIONS = {"level": "personal levels", "slope": "personal slopes", "serial": "serial correlation"}
HAZARDS = {
    "latent": "the disease age",
    "value": "current values",
    "slope": "current slopes",
    "latest": "the latest measurements",
}


def described(recipe: Recipe, blueprint: Blueprint | None = None) -> str:
    settings = recipe.kind(**recipe.settings).resolved_settings
    laws = set(settings.obs_models.values()) if isinstance(settings.obs_models, dict) else {settings.obs_models}
    listed = settings.covariates if isinstance(settings.covariates, dict) else {}
    sources = blueprint.n_sources if blueprint else settings.source_dimension
    parts = {
        count(sources or 0, "source"): sources,
        "onset by age at entry": FIRST_AGE in listed.get("tau", ()),
        f"a {settings.trend} trend since entry": recipe.kind.curve and settings.trend not in (None, "none"),
        **{words: kind in (settings.deviations or ()) for kind, words in DEVIATIONS.items()},
        "learned ends": settings.ends == "learned",
        "a learned transform": settings.transform == "learned",
        "correlated effects": settings.correlated,
        **{
            f"{law if law == 'ordinal' else law.title()} noise": law in laws
            for law in ("student", "ordinal", "bernoulli")
        },
        f"{settings.n_clusters} clusters": (settings.n_clusters or 1) > 1,
        _hazard(recipe): settings.nb_events,
        "age in the hazard": FIRST_AGE in listed.get("hazard", ()),
        "a spline baseline": settings.baseline_hazard == "spline",
    }
    course = f"a {recipe.kind.kind} disease clock" if recipe.kind.curve else f"a {settings.trend} trend"
    present = [words for words, applies in parts.items() if applies]
    return f"{course} with {' and '.join(filter(None, [', '.join(present[:-1]), present[-1]]))}" if present else course


def explanation(standing: Standing, unsound: Candidate | None, tried: list[Candidate], sampled: int | None) -> str:
    """An `unsound` finalist stood before the winner."""
    counted = count(len(tried), "candidate") + (f" tried on {sampled:,} of the subjects" if sampled else "")
    sentences = [
        f"Of {counted}, it chose {_named(standing.finalist)}.",
        f"Its first choice, {_named(unsound)}, did not reach a sound fit." if unsound else _reason(standing),
    ]
    hazards = {_hazard(each.recipe) for each in tried if each.has_clock and each.training.blueprint.n_events}
    if standing.finalist.has_clock and len(hazards) > 1:
        sentences.append("BIC and the Brier score of the predicted risks chose the hazard.")
    if not any(each.has_clock for each in tried):
        sentences.append("No disease clock suits these outcomes and settings: a clock needs outcomes that all worsen.")
    return " ".join(sentences)


def _reason(standing: Standing) -> str:
    _, winner, contest = standing
    if len(contest) == 1:
        return "By BIC, the cohort supports nothing else that was tried."
    scores = {each: losses.sum() for each, losses in relative_losses(contest).items()}
    rival = min((each for each in contest if each is not winner), key=scores.__getitem__)
    scored = "forecasts and risks" if winner.training.blueprint.n_events else "forecasts"
    if (gain := 1 - scores[winner] / scores[rival]) >= 0.001:
        return f"Its {scored} score {gain:.1%} better than those of the next best, {_named(rival)}."
    if not covers(rival, contest):
        return (
            f"The best forecaster, {_named(rival)}, has 95% intervals that cover only {rival.forecasts.coverage:.1%}."
        )
    if winner.tells_time != rival.tells_time:
        preferred = "its clock says more"
    else:
        preferred = "its BIC is lower" if winner.has_clock == rival.has_clock else "the data hardly place that clock"
    return f"Its {scored} are as good as those of {_named(rival)}, and {preferred}."


def _hazard(recipe: Recipe) -> str:
    association = recipe.settings.get("association") or "latent"
    kinds = [association] if isinstance(association, str) else association
    return f"a hazard on {' and '.join(HAZARDS[each] for each in kinds)}"


def _named(candidate: Candidate) -> str:
    return described(candidate.recipe, candidate.training.blueprint)
