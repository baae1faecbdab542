"""An editable install finds files that a wheel would lack."""

import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
SETUPTOOLS = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]


def folder_of(package):
    mapped = max((name for name in SETUPTOOLS["package-dir"] if f"{package}.".startswith(f"{name}.")), key=len)
    return ROOT.joinpath(SETUPTOOLS["package-dir"][mapped], *package.removeprefix(mapped).split("."))


def test_every_source_file_is_shipped_under_the_projects_own_names():
    shipped = {
        path
        for package in SETUPTOOLS["packages"]
        for pattern in ["*.py", *SETUPTOOLS["package-data"].get(package, [])]
        for path in folder_of(package).glob(pattern)
    }
    sources = {path for top in ("leaspy_lib", "flows", "conf") for path in (ROOT / top).rglob("*.*")}
    assert {path for path in sources | set(ROOT.glob("data/cognition*")) if path.suffix != ".pyc"} <= shipped
    assert {package.split(".")[0] for package in SETUPTOOLS["packages"]} == {"leaspy_lib", "leaspy_flows"}
