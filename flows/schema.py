"""What a configuration may hold. The defaults are in conf/."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, field_validator, model_validator

MAX_MEMBERS = 1000


def _absolute(path: str) -> str:
    """Workers start in another folder. Links are kept, so that a schedule follows one that is moved."""
    return str(Path(path).expanduser().absolute())


def _registry_name(name: str) -> str:
    if not (name[:1].isalnum() and len(name) <= 100 and all(sign.isalnum() or sign in " _-." for sign in name)):
        raise ValueError("it takes up to 100 letters, digits, spaces and _ - . and starts with a letter or digit")
    return name


AbsolutePath = Annotated[str, AfterValidator(_absolute)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
Chance = Annotated[float, Field(ge=0, lt=1)]
Code = int | float | str


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    def given(self, *excluded: str) -> dict[str, Any]:
        """The settings that have a value, as keywords for the library."""
        return self.model_dump(exclude=set(excluded), exclude_none=True)


class OutcomeSettings(Section):
    name: str
    best: float | None = None
    worst: float | None = None
    log: bool = False


class LayoutSettings(Section):
    """The keywords of `Data.read`."""

    outcomes: list[OutcomeSettings] | None = None
    covariates: list[str] | None = None
    data_type: Literal["visit", "joint"] | None = None
    id_column: str | None = None
    time_column: str | None = None
    time_unit: Literal["years", "months", "days"] | None = None
    baseline_age: str | None = None
    birth_date: str | None = None
    event_time_column: str | None = None
    event_time_unit: Literal["years", "months", "days", "age"] | None = None
    event_column: str | None = None
    event_labels: dict[str, int] | None = None
    subjects: AbsolutePath | None = None
    subjects_sheet: int | str | None = None
    missing: list[Code] | dict[str, list[Code]] | None = None
    duplicates: Literal["error", "average"] | None = None
    censoring: Literal["error", "last_visit"] | None = None
    incomplete: Literal["error", "drop"] | None = None
    decimal: Literal[".", ","] | None = None
    day_first: bool | None = None
    sheet: int | str | None = None
    encoding: str | None = None
    delimiter: str | None = None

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

    @field_validator("event_labels", mode="before")
    @classmethod
    def _numbers_as_labels(cls, labels: Any) -> Any:
        if isinstance(labels, dict):
            return {str(label) if type(label) is int else label: code for label, code in labels.items()}
        return labels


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


class Reading(Section):
    """For the commands that are given a file."""

    data: LayoutSettings


class ModelSettings(Section):
    """The keywords of `build_model`."""

    kind: str
    source_dimension: Annotated[int, Field(ge=0)] | None = None
    obs_models: str | dict[str, str] | None = None
    covariates: list[str] | dict[Literal["tau", "xi", "sources", "hazard"], list[str]] | None = None
    nb_events: Annotated[int, Field(ge=0)] | None = None
    delayed_entry: bool | None = None
    n_clusters: Count | None = None
    dimension: Count | None = None
    prediction_type: str | None = None


class AlgorithmSettings(Section):
    n_iter: Count | None
    n_burn_in_iter: Annotated[int, Field(ge=0)] | None


class EvaluationSettings(Section):
    folds: Annotated[int, Field(ge=2)] | Literal[0]
    seed: Seed
    known_visits: Count
    landmark: Annotated[float, Field(ge=0)] | None
    horizon: Positive | None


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
        varied = [name for name, first in settings[0].items() if any(each[name] != first for each in settings)]
        return cls(base=members[0], changes=[{name: each[name] for name in varied} for each in settings])


class RecoverySettings(SimulationSettings):
    replicates: Annotated[int, Field(ge=2)]


class TrialSettings(Section):
    """The keywords of `trial_power`."""

    outcome: str | None
    slowing: Chance
    duration: Positive
    sample_sizes: list[Count]
    enrolled_share: Annotated[float, Field(gt=0, le=1)]
    dropout: Chance
    trials: Count


class Recovery(Job):
    study: RecoverySettings


class Trial(Job):
    study: TrialSettings
    data: DataSettings | None = None
