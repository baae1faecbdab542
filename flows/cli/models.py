"""`models`, `compare` and `reproduce`: looking back at what MLflow holds."""

from argparse import Namespace
from pathlib import Path

from ..runtime import terminal
from .arguments import Commands, command


def declare(commands: Commands) -> None:
    actions = command(commands, "models", models, "list, show, promote and roll back versions").add_subparsers(
        dest="action"
    )
    listing = command(actions, "list", models, "the versions that meet every condition")
    listing.add_argument("name", nargs="?")
    for condition in ("--outcome", "--kind", "--fingerprint"):
        listing.add_argument(condition)
    command(actions, "show", models, "a version's figures, and the decision on it", model="NAME, or NAME/VERSION")
    command(actions, "promote", models, "make a version the champion", model="NAME/VERSION")
    command(actions, "rollback", models, "go back to the previous champion", name="of the registered model")
    parser = command(commands, "compare", compare, "put runs side by side")
    parser.add_argument("runs", nargs="+", help="run IDs, or models:/NAME/VERSION")
    parser = command(
        commands, "reproduce", reproduce, "replay a run and compare", run="a run ID, or models:/NAME/VERSION"
    )
    parser.add_argument("--data", type=Path, help="the run's data file, if it has moved")


def models(arguments: Namespace) -> None:
    from ..tracking import registry, store

    with store.reaching():
        if arguments.action in ("list", None):
            conditions = (getattr(arguments, name, None) for name in ("name", "outcome", "kind", "fingerprint"))
            terminal.table(registry.listing(*conditions), empty="No registered model was found.")
            return
        version = (
            registry.roll_back(arguments.name) if arguments.action == "rollback" else registry.find(arguments.model)
        )
        if arguments.action == "show":
            terminal.say(registry.describe(version))
            return
        if arguments.action == "promote":
            registry.promote(version)
        terminal.say(f"The champion of {version.name} is now version {version.version}.")


def compare(arguments: Namespace) -> None:
    from ..tracking import store
    from . import comparison

    with store.reaching():
        comparison.compare(arguments.runs)


def reproduce(arguments: Namespace) -> None:
    from ..tracking import store
    from . import comparison

    with store.reaching():
        comparison.reproduce(arguments.run, arguments.data)
