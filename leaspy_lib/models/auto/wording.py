"""What the search tried, what it chose and why, in words."""

from leaspy_lib.data.problems import count
from leaspy_lib.models.auto.candidates import Candidate, Recipe
from leaspy_lib.models.auto.search import Search, covers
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
    association = (
        [settings.association] if isinstance(settings.association, str) else settings.association or ["latent"]
    )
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
        f"a hazard on {' and '.join(HAZARDS[each] for each in association)}": settings.nb_events,
        "age in the hazard": FIRST_AGE in listed.get("hazard", ()),
        "a spline baseline": settings.baseline_hazard == "spline",
    }
    course = f"a {recipe.kind.kind} disease clock" if recipe.kind.curve else f"a {settings.trend} trend"
    present = [words for words, applies in parts.items() if applies]
    return f"{course} with {' and '.join(filter(None, [', '.join(present[:-1]), present[-1]]))}" if present else course


def explanation(winner: Candidate, ranking: list[Candidate], search: Search, sampled: int | None) -> str:
    tried = count(len(search.tried), "candidate") + (f" tried on {sampled:,} of the subjects" if sampled else "")
    sentences = [f"Of {tried}, it chose {_named(winner)}.", _reason(winner, ranking)]
    if not any(each.has_clock for each in search.tried):
        sentences.append("No disease clock suits these outcomes and settings: a clock needs outcomes that all worsen.")
    return " ".join(sentences)


def _reason(winner: Candidate, ranking: list[Candidate]) -> str:
    if len(ranking) == 1:
        return "By BIC, the cohort supports nothing else that was tried."
    rival = min((each for each in ranking if each is not winner), key=lambda each: each.forecasts.losses.sum())
    gain, coverage = 1 - winner.forecasts.losses.sum() / rival.forecasts.losses.sum(), rival.forecasts.coverage
    if gain > 0:
        return f"Its forecasts score {gain:.1%} better than those of the next best, {_named(rival)}."
    if ranking.index(rival) < ranking.index(winner):
        return f"A better forecaster, {_named(rival)}, did not reach a sound fit."
    if not covers(rival, ranking):
        return f"The best forecaster, {_named(rival)}, has 95% intervals that cover only {coverage:.1%}."
    preferred = "a clock says more" if winner.has_clock and not rival.has_clock else "its BIC is lower"
    return f"Its forecasts are as good as those of {_named(rival)}, and {preferred}."


def _named(candidate: Candidate) -> str:
    return described(candidate.recipe, candidate.training.blueprint)
