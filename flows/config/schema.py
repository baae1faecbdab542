"""What a configuration may hold. The defaults are in conf/."""

import math
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, field_validator, model_validator

from leaspy_lib.errors import InputError

if TYPE_CHECKING:
    from leaspy_lib.models import Model

MAX_MEMBERS = 1000


def _absolute(path: str) -> str:
    """Workers start in another folder. Links are kept, so that a schedule follows one that is moved."""
    return str(Path(path).expanduser().absolute())


def _registry_name(name: str) -> str:
    if not (name[:1].isalnum() and len(name) <= 100 and all(sign.isalnum() or sign in " _-." for sign in name)):
        raise ValueError("it takes up to 100 letters, digits, spaces and _ - . and starts with a letter or digit")
    return name


def _as_json(value: Any) -> Any:
    """The value as it comes back from Prefect's store or from run.json."""
    if isinstance(value, dict):
        return {str(key): _as_json(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_as_json(each) for each in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


AbsolutePath = Annotated[str, AfterValidator(_absolute)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
Chance = Annotated[float, Field(ge=0, lt=1)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    def given(self, *excluded: str) -> dict[str, Any]:
        """The settings that have a value, as keywords for the library."""
        return self.model_dump(exclude=set(excluded), exclude_none=True)

    def check(self) -> None:
        """Let the library refuse what it would refuse later. This may import PyTorch."""
        for name, section in self:
            if isinstance(section, Section):
                try:
                    section.check()
                except InputError as error:
                    raise InputError(f"Bad settings in `{name}`. {error}") from None


class Keywords(Section):
    """Keywords for the library, which alone declares and checks them. Null stands for the library's default."""

    model_config = ConfigDict(extra="allow")

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {name: value for name, value in _as_json(given).items() if value is not None}


class OutcomeSettings(Keywords):
    """The keywords of `Outcome`, for the column `name`."""

    name: str


class LayoutSettings(Keywords):
    """The keywords of `Data.read`. Only those that need care in storage are named here."""

    outcomes: list[OutcomeSettings] | None = None
    subjects: AbsolutePath | None = None

    @property
    def files(self) -> list[str]:
        """Those that are read."""
        return [path for path in (getattr(self, "path", None), self.subjects) if path]

    @field_validator("outcomes", mode="before")
    @classmethod
    def _as_list(cls, outcomes: Any) -> Any:
        """A list keeps its order in every JSON store, and a mapping does not."""
        if isinstance(outcomes, dict):
            if not all(isinstance(declared, dict | None) for declared in outcomes.values()):
                raise ValueError("give each outcome its ends, as in {MMSE: {best: 30, worst: 0}}")
            return [{"name": name, **(declared or {})} for name, declared in outcomes.items()]
        if isinstance(outcomes, list):
            return [each if isinstance(each, dict) else {"name": each} for each in outcomes]
        return outcomes


class DataSettings(LayoutSettings):
    path: AbsolutePath | None = None
    example: str | None = None

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if self.path is None and self.example is None:
            raise ValueError("it needs a file: add data.path=visits.csv")
        if self.path is not None and self.example is not None:
            raise ValueError("it is a bundled example, which has no path: add data=file to read your own")
        return self

    def layout(self) -> dict[str, Any]:
        return self.given("path", "example")

    def check(self) -> None:
        from leaspy_lib.data import Layout

        Layout.of(**self.layout())


class Reading(Section):
    """For the commands that are given a file."""

    data: LayoutSettings


class ModelSettings(Keywords):
    """The keywords of `build_model`."""

    kind: str

    def build(self) -> "Model":
        from leaspy_lib.models import build_model

        return build_model(self.kind, **self.given("kind"))

    def check(self) -> None:
        self.build()


class AlgorithmSettings(Keywords):
    """The keywords of `fit`, less those that a run sets itself."""

    def check(self) -> None:
        from leaspy_lib.models.settings import FitSettings

        if taken := self.given().keys() & {"seed", "device", "progress_bar", "checkpoint", "start"}:
            raise InputError(f"A run sets {min(taken)} itself. You can set `seed` and `compute.device`.")
        FitSettings.of("mcmc_saem", self.given())


class EvaluationSettings(Section):
    folds: Annotated[int, Field(ge=2)] | Literal[0]
    seed: Seed
    known_visits: Count
    landmark: Annotated[float, Field(ge=0)] | None
    horizon: Positive | None
    landmarks: list[Annotated[float, Field(ge=0)]] | None = None
    boosting: bool = False
    sample_size: Annotated[int, Field(ge=10)] | None = None


class SimulationSettings(Section):
    n_subjects: Count | None
    n_visits: Count | None
    interval: Positive | None
    dropout: Chance
    missing: Chance


class ComputeSettings(Section):
    device: Literal["cpu", "cuda", "auto"]
    queue: Literal["cpu", "gpu"]
    threads: Count | None
    workers: Count | None
    scheduler: str | None


class TrackingSettings(Section):
    subjects: bool


class Job(Section):
    """What runs and studies share."""

    name: Annotated[str, AfterValidator(_registry_name)]
    seed: Seed
    output: AbsolutePath
    compute: ComputeSettings

    def folder(self, label: str) -> Path:
        return Path(self.output.replace("{run}", label))

    def flat(self) -> dict[str, Any]:
        """Every setting under its name on the command line."""
        settings: dict[str, Any] = {}
        for name, value in self.model_dump().items():
            settings |= {f"{name}.{key}": each for key, each in value.items()} if type(value) is dict else {name: value}
        return settings


class Config(Job):
    data: DataSettings
    model: ModelSettings
    algorithm: AlgorithmSettings
    evaluation: EvaluationSettings
    simulation: SimulationSettings
    report: bool
    tracking: TrackingSettings
    new_cohort: bool = False  # stored schedules and records may lack a setting, so each new one needs a default

    def changed(self, changes: dict[str, Any]) -> Self:
        """A copy with other values for some names of `flat`."""
        settings = self.model_dump()
        for name, value in changes.items():
            section, _, key = name.rpartition(".")
            (settings[section] if section else settings)[key] = value
        return self.model_validate(settings)


class Sweep(Section):
    """Members are stored as changes to the first one, since Prefect limits the size of a flow's parameters."""

    base: Config
    changes: list[dict[str, Any]]

    @classmethod
    def of(cls, members: list[Config]) -> Self:
        settings = [member.flat() for member in members]
        names = dict.fromkeys(name for each in settings for name in each)
        varied = [name for name in names if any(each.get(name) != settings[0].get(name) for each in settings)]
        return cls(base=members[0], changes=[{name: each.get(name) for name in varied} for each in settings])


class RecoverySettings(SimulationSettings):
    replicates: Annotated[int, Field(ge=2)]


class TrialSettings(Section):
    """The keywords of `trial_power`."""

    outcome: str | None
    slowing: Chance
    duration: Positive | None
    visits: list[Annotated[float, Field(ge=0)]] | None = None
    sample_sizes: list[Count]
    power: Annotated[float, Field(ge=0.5, lt=1)] = 0.8
    enrolled_share: Annotated[float, Field(gt=0, le=1)]
    dropout: Chance
    analysed: ModelSettings | None = None
    trials: Count


class EffectSettings(Section):
    """The keywords of `treatment_effect`."""

    arm: str
    control: str | None
    strata: list[str]
    covariates: list[str]
    visits: list[Annotated[float, Field(ge=0)]] | None
    duration: Positive | None
    level: Annotated[float, Field(ge=0.5, le=0.999)]


class Recovery(Job):
    study: RecoverySettings


class Trial(Job):
    study: TrialSettings
    data: DataSettings | None = None


class Effect(Job):
    data: DataSettings
    model: ModelSettings | None = None
    study: EffectSettings


class ValidationSettings(Section):
    """The keywords of `validate`."""

    known_visits: Count | None
    landmark: Annotated[float, Field(ge=0)] | None
    horizon: Positive | None
    landmarks: list[Annotated[float, Field(ge=0)]] | None
    folds: Annotated[int, Field(ge=2)]
    boosting: bool
    sample_size: Annotated[int, Field(ge=10)] | None


class Validation(Job):
    data: DataSettings
    evaluation: ValidationSettings


def check(jobs: Sequence[Job]) -> None:
    """Refuse at once if the library takes none of them. A sweep's other bad members fail by themselves."""
    for job in jobs[1:]:
        with suppress(InputError):
            return job.check()
    return jobs[0].check()
