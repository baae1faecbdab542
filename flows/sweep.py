"""The flow of a sweep: one parent run, a child for each member, a ranking, and the best member registered."""

from contextlib import closing
from functools import partial
from pathlib import Path
from typing import cast

import pandas as pd
from prefect.task_runners import ThreadPoolTaskRunner

from leaspy_lib.data import Data, write_csv
from leaspy_lib.errors import InputError
from leaspy_lib.files import replacing

from .config.schema import Config, Sweep
from .experiment import outputs, ranking, stages
from .experiment.record import Record, digest, run_key
from .orchestration import workers
from .orchestration.engine import claim, flow, task
from .run import ingest
from .runtime import terminal
from .runtime.failures import Failure
from .tracking import promotion, store, uploads

SWEEP = "leaspy.sweep"


class Member:
    def __init__(self, config: Config, title: str, data: Data, fingerprint: str) -> None:
        self.config, self.title, self.data, self.fingerprint = config, title, data, fingerprint
        self.key = run_key(config, fingerprint)
        self.results: stages.Results | None = None  # kept between tries, so that a lost store costs no second fit

    def folder(self, sweep_label: str) -> Path:
        return self.config.folder(sweep_label) / uploads.label(self.config, self.key)


@task
def member(one: Member, pool: workers.Workers, parent_id: str, label: str) -> Record:
    with uploads.track(one.config, one.fingerprint, one.key, {store.PARENT: parent_id}, one.title[:200]) as child:
        results = one.results = one.results or pool.call(stages.analyse, one.config, one.data, one.key)
        results.record.run_id = child.run_id
        outputs.publish(results, one.folder(label))
        uploads.log_results(child, results, one.folder(label))
        child.close()
    one.results = None
    terminal.line("done", one.title)
    return results.record.model_copy(update={"run_id": child.run_id})


@task
def register(record: Record, best: Member, pool: workers.Workers) -> str:
    return promotion.register(record, str(record.run_id), best.data, partial(pool.call, stages.score))


@flow
def sweep(plan: Sweep) -> None:
    claim()
    base = plan.base
    with closing(workers.start(base.compute, len(plan.changes))) as pool:
        pool.check(base.compute)
        members = _members(plan)
        key = digest([each if isinstance(each, str) else each.key for each in members])
        label = f"sweep-{key[:8]}"
        with _parent(plan, key, label) as parent:
            outcomes = _run_members(members, pool, parent.open(), label)
            table, metric = ranking.rank([ranking.title(changes) for changes in plan.changes], outcomes)
            _report(table, metric, base.folder(label), parent)
            if (position := ranking.winner(table)) is None:
                terminal.line("Model", "None is registered: no one metric compares the members.")
            else:
                terminal.line(
                    "Model", register(cast(Record, outcomes[position]), cast(Member, members[position]), pool)
                )
            terminal.line("MLflow run", parent.run_id)
            if failures := sum(isinstance(outcome, str) for outcome in outcomes):
                raise Failure(f"{failures} of {len(members)} members failed. The same command tries only those again.")
            parent.close()


def _members(plan: Sweep) -> list[Member | str]:
    """Each cohort is read once. A member whose data cannot be read is its message."""
    cohorts: dict[str, tuple[Data, str] | Exception] = {}
    members: list[Member | str] = []
    for changes in plan.changes:
        config = plan.base.changed(changes)
        config = config.changed({"compute.threads": config.compute.threads or 1})  # the same sums on any worker
        if (source := config.data.model_dump_json()) not in cohorts:
            try:
                data = ingest(config.data)
                cohorts[source] = data, data.fingerprint()
            except (InputError, Failure) as error:
                cohorts[source] = error
        cohort = cohorts[source]
        members.append(
            str(cohort) if isinstance(cohort, Exception) else Member(config, ranking.title(changes), *cohort)
        )
    if all(isinstance(each, str) for each in members):
        raise InputError(members[0])
    return members


def _parent(plan: Sweep, key: str, label: str) -> store.Tracked:
    """The run of an earlier start of this sweep, or a new one."""
    varied = {name: [changes[name] for changes in plan.changes] for name in plan.changes[0]}
    parent = store.Tracked(plan.base.name, label, plan.base.flat() | varied, {SWEEP: key})
    with store.reaching():
        if earlier := next(store.find_runs([plan.base.name], {SWEEP: key}), None):
            parent.resume(earlier.info.run_id)
    return parent


def _run_members(members: list[Member | str], pool: workers.Workers, parent_id: str, label: str) -> list[Record | str]:
    valid = {each.key: each for each in members if isinstance(each, Member)}
    outcomes: dict[str, Record | str] = {}
    with store.reaching():
        for child in store.find_runs({each.config.name for each in valid.values()}, {store.PARENT: parent_id}):
            key = child.data.tags[uploads.KEY]
            if child.info.status == "FINISHED" and (record := Record.find(valid[key].folder(label))):
                outcomes.setdefault(key, record.model_copy(update={"run_id": child.info.run_id}))
    missing = [each for key, each in valid.items() if key not in outcomes]
    terminal.line("sweep", f"{len(missing)} members to fit, {len(outcomes)} done already")
    with ThreadPoolTaskRunner[Record](max_workers=pool.slots) as runner:
        try:
            shared = {"pool": pool, "parent_id": parent_id, "label": label}
            futures = {each.key: runner.submit(member, {"one": each, **shared}) for each in missing}
            for key, future in futures.items():
                outcome = future.result(raise_on_failure=False)
                outcomes[key] = outcome if isinstance(outcome, Record) else str(outcome)
        except BaseException:
            pool.close()  # or the runner would wait for the fits under way
            raise
    return [each if isinstance(each, str) else outcomes[each.key] for each in members]


def _report(table: pd.DataFrame, metric: str | None, root: Path, parent: store.Tracked) -> None:
    files = [root / "ranking.csv"]
    write_csv(table, files[0])
    if metric:
        files.append(root / "ranking.png")
        with replacing(files[1]) as temporary:
            ranking.plot(table, metric).savefig(temporary, dpi=120)
    terminal.say()
    terminal.table(
        table.drop(columns="error", errors="ignore").astype(dict.fromkeys(table.select_dtypes("Int64"), float))
    )
    terminal.say()
    for title, error in table.reindex(columns=["member", "error"]).dropna().itertuples(index=False):
        terminal.line("Failed", f"{title}: {error}")
    if metric:
        terminal.line("Ranked by", f"{metric}, lower is better, within each group of comparable members")
    terminal.line("Results", terminal.short(root))
    parent.upload(*files)
