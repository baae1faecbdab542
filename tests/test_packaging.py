"""An editable install finds files that a wheel would lack."""

import platform
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest

import bootstrap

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


@pytest.mark.parametrize(
    ("mac", "python", "is_pinned"),
    [("", (3, 14), True), ("14.5", (3, 11), True), ("13.6", (3, 12), False), ("", (3, 15), False)],
)
def test_bootstrap_pins_only_where_the_pinned_pytorch_has_a_wheel(monkeypatch, mac, python, is_pinned):
    monkeypatch.setattr(platform, "mac_ver", lambda: (mac, ("", "", ""), mac and "arm64"))
    monkeypatch.setattr(bootstrap, "sys", SimpleNamespace(version_info=python))
    assert ("constraints.txt" in bootstrap.constraints()) == is_pinned


def test_bootstrap_says_at_once_that_intel_macs_have_no_pytorch(monkeypatch):
    monkeypatch.setattr(platform, "mac_ver", lambda: ("14.5", ("", "", ""), "x86_64"))
    with pytest.raises(SystemExit, match="Intel Macs"):
        bootstrap.constraints()
