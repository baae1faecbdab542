"""From command-line arguments to validated configurations. Nothing here imports PyTorch, Prefect or MLflow."""

import itertools
import math
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar, get_args

import hydra
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import BaseModel, ValidationError
from yaml import YAMLError

from leaspy_lib.errors import InputError, unknown

from .overrides import DELETE, Axis, parse
from .schema import MAX_MEMBERS
from .text import quoted

_HERE = Path(__file__).parents[1]
PACKAGED = _HERE / "conf" if (_HERE / "conf").is_dir() else _HERE.parent / "conf"  # installed, or in a checkout
Schema = TypeVar("Schema", bound=BaseModel)


def compose(
    schema: type[Schema], arguments: Sequence[str], user_folder: Path | None = None, sweeping: bool = False
) -> list[Schema]:
    """One configuration, or one for each member of a sweep."""
    # Hydra prefers a packaged file to the user's of the same name, so it is shown one merged folder.
    with tempfile.TemporaryDirectory() as merged:
        folder = Path(merged)
        shutil.copytree(PACKAGED, folder, dirs_exist_ok=True, copy_function=shutil.copyfile)
        try:
            if user_folder is not None:
                _add_folder(user_folder, folder)
            with hydra.initialize_config_dir(merged, version_base="1.3"):
                members = _Composer(schema.__name__.lower(), folder, sweeping).members(arguments)
        except (HydraException, OmegaConfBaseException, YAMLError) as error:
            cause = str(error).split("\n\n")[0].replace(merged, "conf")
            raise InputError(f"The configuration cannot be read. {cause}") from None
    return [_validated(schema, member) for member in members]


def to_yaml(settings: Any) -> str:
    """YAML that `compose` reads back as the same settings."""

    def escaped(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: escaped(each) for key, each in value.items()}
        if isinstance(value, list):
            return [escaped(each) for each in value]
        return value.replace("${", r"\${") if isinstance(value, str) else value

    return OmegaConf.to_yaml(escaped(settings))


def _add_folder(source: Path, folder: Path) -> None:
    files = [path for path in source.glob("*/*.yaml") if (folder / path.parent.name).is_dir()]
    if not files:
        raise InputError(f"{source} holds no configuration, such as experiment/mine.yaml or data/mine.yaml.")
    for path in files:
        _add_file(path, folder / path.relative_to(source))


def _add_file(source: Path, target: Path) -> None:
    group = target.parent.name
    try:
        document = source.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{source} is not in UTF-8. Save it again with that encoding.") from None
    target.write_text(quoted(document, "" if group == "experiment" else group), encoding="utf-8")


def groups_in(folder: Path) -> dict[str, list[str]]:
    """The choices of each group."""
    groups = [group for group in folder.glob("[!_]*") if group.is_dir()]
    return {group.name: sorted(path.stem for path in group.glob("[!_]*.yaml")) for group in groups}


class _Composer:
    def __init__(self, primary: str, folder: Path, sweeping: bool) -> None:
        self.primary, self.folder, self.sweeping = primary, folder, sweeping
        self.groups = groups_in(folder)
        self.composed: dict[tuple[str, ...], DictConfig] = {}

    def members(self, arguments: Sequence[str]) -> list[dict[str, Any]]:
        typed = [parse(argument, self.groups, self.sweeping) for argument in arguments]
        experiments = dict(typed).get("experiment", [None])
        grids = [self._grid(experiment, typed) for experiment in experiments]
        count = sum(math.prod(map(len, grid.values())) for grid in grids)
        if not 0 < count <= MAX_MEMBERS:
            raise InputError(
                f"A sweep has 1 to {MAX_MEMBERS:,} members, and this one has {count:,}. Change its values."
            )
        return [
            self._member(dict(zip(grid, values, strict=True)))
            for grid in grids
            for values in itertools.product(*grid.values())
        ]

    def _grid(self, experiment: str | None, typed: list[Axis]) -> dict[str, list[Any]]:
        """The `sweep` section of an experiment's file, under what was typed."""
        chosen = {} if experiment is None else {"experiment": [experiment]}
        listed: dict[str, list[Any]] = {}
        if experiment is not None:
            section: Any = OmegaConf.to_container(self._files({"experiment": experiment})).get("sweep") or {}  # type: ignore[union-attr]
            for key, values in section.items():
                listed[key] = values if isinstance(values, list) else parse(f"{key}={values}", self.groups, True).values
        grid = listed | {key: values for key, values in typed if key != "experiment"} | chosen
        if not self.sweeping and any(len(values) > 1 for values in grid.values()):
            raise InputError(f"The experiment {experiment!r} is a sweep: start it with `leaspy-flow sweep`.")
        return grid

    def _member(self, settings: dict[str, Any]) -> dict[str, Any]:
        files = {key: value for key, value in settings.items() if key in self.groups}
        config = self._files(files).copy()
        OmegaConf.set_struct(config, False)  # the schema refuses unknown keys, and names the nearest
        config.pop("sweep", None)
        for key, value in settings.items():
            parent, _, child = key.rpartition(".")
            if value is DELETE:
                node = OmegaConf.select(config, parent)
                if not isinstance(node, DictConfig) or child not in node:
                    raise InputError(f"There is no setting {key!r} to remove.")
                del node[child]
            elif key not in files:
                merges = isinstance(value, dict) and isinstance(OmegaConf.select(config, key), DictConfig)
                OmegaConf.update(config, key, value, merge=merges, force_add=True)
        return OmegaConf.to_container(config, resolve=True, throw_on_missing=True)  # type: ignore[return-value]

    def _files(self, choices: dict[str, Any]) -> DictConfig:
        overrides = tuple(self._choice(group, str(name)) for group, name in choices.items())
        if overrides not in self.composed:
            self.composed[overrides] = hydra.compose(self.primary, list(overrides))
        return self.composed[overrides]

    def _choice(self, group: str, name: str) -> str:
        if name.endswith((".yaml", ".yml")) and (path := Path(name).expanduser()).is_file():
            name = f"_{abs(hash(name))}"
            _add_file(path, self.folder / group / f"{name}.yaml")
        elif name not in self.groups[group]:
            table = " For a table of visits, `leaspy-flow inspect FILE --write cohort.yaml` makes one." * (
                group == "data"
            )
            raise InputError(f"{unknown(group, name, self.groups[group])} The path of a YAML file works too.{table}")
        return f"{group}@_global_='{name}'" if group == "experiment" else f"{group}='{name}'"


def _validated(schema: type[Schema], settings: dict[str, Any]) -> Schema:
    try:
        return schema.model_validate(settings)
    except ValidationError as error:
        problems: dict[str, str] = {}
        for problem in error.errors():
            key, known = _locate(schema, problem["loc"])
            if problem["type"] == "extra_forbidden":
                message = str(unknown("setting", key, known))
            else:
                reason = problem["msg"].removeprefix("Value error, ").replace("Input", "it")
                remedy = (
                    " (put quotes around a name that looks like a number)" if problem["type"] == "string_type" else ""
                )
                value = "" if isinstance(problem["input"], dict) else f"={problem['input']}"
                message = f"Bad setting {key}{value}: {reason}{remedy}."
            problems.setdefault(key, message)  # a setting with several allowed types fails once for each
        raise InputError("\n".join(problems.values())) from None


def _locate(schema: Any, location: tuple[int | str, ...]) -> tuple[str, list[str]]:
    """The setting that an error is about, and the settings beside it."""
    prefix, name = "", ""
    known: list[str] = []
    for step in location:
        if isinstance(step, int) or schema is None:
            continue
        prefix, name = f"{prefix}{name}." if name else "", step
        known = [prefix + field for field in schema.model_fields]
        schema = section_in(schema.model_fields[step].annotation) if step in schema.model_fields else None
    return prefix + name, known


def section_in(annotation: Any) -> type[BaseModel] | None:
    if not get_args(annotation):
        return annotation if isinstance(annotation, type) and issubclass(annotation, BaseModel) else None
    return next(filter(None, map(section_in, get_args(annotation))), None)
