"""Set up .venv with the pinned versions, on a machine that has only Python 3.11 or later.

python3 bootstrap.py example [key=value ...]   then run the bundled example
python3 bootstrap.py test [pytest options]     then run the tests
python3 bootstrap.py install                   and stop there
"""

import hashlib
import os
import platform
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
TASKS = {
    "install": [],
    "example": ["-m", "leaspy_flows", "run"],
    "test": ["-m", "pytest", "-n", "auto", "--maxprocesses", "4", "--dist", "loadgroup", "-m", "not slow"],
}


def constraints() -> list[str]:
    """pip's options for the pins, which hold only where the pinned PyTorch has a wheel."""
    mac_version, _, mac_processor = platform.mac_ver()
    if mac_processor == "x86_64":
        sys.exit(
            "PyTorch no longer has builds for Intel Macs. On Apple silicon, use an arm64 Python; "
            "on an Intel Mac, use Linux in a container or a virtual machine."
        )
    if (mac_version and int(mac_version.split(".")[0]) < 14) or sys.version_info >= (3, 15):
        print("The pinned PyTorch has no build for this system, so the newest versions that suit it are taken.")
        return []
    return ["--constraint", "constraints.txt"]


def install() -> None:
    """Nothing is done again until the pins change."""
    recipe = b"".join((ROOT / name).read_bytes() for name in ("constraints.txt", "pyproject.toml"))
    stamp = VENV / f"installed-{hashlib.sha256(recipe + bytes(ROOT)).hexdigest()[:16]}"
    if stamp.exists():
        return
    pins = constraints()
    print(f"Installing into {VENV}. This takes a few minutes, once.", flush=True)
    venv.create(VENV, with_pip=True, symlinks=os.name != "nt")
    for stale in VENV.glob("installed-*"):
        stale.unlink()
    pip = [PYTHON, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*pip, *pins, "--editable", ".[dev]"], cwd=ROOT, check=True)
    stamp.touch()


def main(task: str = "", *options: str) -> int:
    if task not in TASKS or sys.version_info < (3, 11):
        sys.exit(__doc__)
    try:
        install()
    except subprocess.CalledProcessError:
        sys.exit("The installation failed: the cause is above. The same command tries again.")
    return subprocess.call([PYTHON, *TASKS[task], *options], cwd=ROOT) if TASKS[task] else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
