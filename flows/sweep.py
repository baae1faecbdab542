"""The flow of a sweep: one parent run, a child for each member, a ranking, and the best member registered."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from contextvars import copy_context
from pathlib import Path
from typing import cast

import pandas as pd
from prefect.states import State

from leaspy_lib.data import Data, write_csv
from leaspy_lib.errors import InputError
from leaspy_lib.files import replacing

from .config.schema import Sweep
from .experiment import checkpoints, outputs, ranking
from .experiment.record import RECORD, Record, digest
from .orchestration import engine, workers
from .orchestration.tasks import Experiment, ingest
from .runtime import terminal
from .runtime.failures import Failure, reason
from .tracking import promotion, store, uploads
from .tracking.runs import PARENT, Tracked

SWEEP = "leaspy.sweep"
TABLE, PLOT = "ranking.csv", "ranking.png"


@engine.flow
def sweep(plan: Sweep) -> State:
    base, titles = plan.base, [ranking.title(changes) for changes in plan.changes]
    with closing(workers.start(base.compute, len(titles))) as pool:
        pool.check(base.compute)
        members = _members(plan, titles, pool)
        key = digest([each.key if isinstance(each, Experiment) else reason(each) for each in members])
        label = f"sweep-{key[:8]}"
        root, valid = base.folder(label), {each.key: each for each in members if isinstance(each, Experiment)}
        engine.rename(f"{base.name} {label}")
        _check_free(root, list(valid.values()))
        with _parent(plan, key, label) as parent:
            finished = _run_members(valid, pool, parent.open(), label)
            outcomes = [finished[each.key] if isinstance(each, Experiment) else each for each in members]
            table, best = rank(titles, outcomes, root, parent)
            entry = promotion.Entry("None is registered: no one metric compares the members.", held=True)
            if best:
                entry = valid[best.key].register(best)
            terminal.line("Model", entry.sentence)
            terminal.line("MLflow run", parent.run_id)
            engine.summarize(parent, [("Results", str(terminal.short(root))), ("Model", entry.sentence)], table)
            if failures := sum(isinstance(outcome, Exception) for outcome in outcomes):
                raise Failure(f"{failures} of {len(members)} members failed. The same command tries only those again.")
            parent.close()
    return engine.ending(*entry)


@engine.task
def rank(titles: list[str], outcomes: list[Record | Exception], root: Path, run: Tracked) -> tuple[str, Record | None]:
    """Returns the ranking as text, and the best member. Why a member failed is said in full on this machine only."""
    table, metric = ranking.rank(titles, [each if isinstance(each, Record) else str(each) for each in outcomes])
    reasons = pd.Series({at: reason(each) for at, each in enumerate(outcomes) if isinstance(each, Exception)})
    write_csv(table.assign(error=reasons) if len(reasons) else table, root / TABLE)
    with run.artifacts() as artifacts:
        write_csv(table, artifacts / TABLE)
        if metric:
            ranking.plot(table, metric).savefig(artifacts / PLOT, dpi=120)
            with replacing(root / PLOT, private=False) as temporary:
                temporary.write_bytes((artifacts / PLOT).read_bytes())
    shown = table.drop(columns="error", errors="ignore").astype(dict.fromkeys(table.select_dtypes("Int64"), float))
    terminal.say(f"\n{terminal.as_text(shown)}\n")
    terminal.lines(("Failed", f"{titles[at]}: {text}") for at, text in zip(reasons.index, reasons, strict=True))
    if metric:
        engine.announce("Ranked by", ranking.rule(table, metric))
    terminal.line("Results", terminal.short(root))
    position = ranking.winner(table)
    return terminal.as_text(shown), None if position is None else cast(Record, outcomes[position]).model_copy()


def _members(plan: Sweep, titles: list[str], pool: workers.Workers) -> list[Experiment | Exception]:
    """Each cohort is read once. A member whose data cannot be read is that error."""
    cohorts: dict[str, tuple[Data, str] | Exception] = {}
    members: list[Experiment | Exception] = []
    for changes, title in zip(plan.changes, titles, strict=True):
        config = plan.base.changed(changes)
        config = config.changed({"compute.threads": config.compute.threads or 1})  # the same sums on any worker
        if (source := config.data.model_dump_json()) not in cohorts:
            try:
                data = ingest(config.data)
                cohorts[source] = data, data.fingerprint()
            except (InputError, Failure) as error:
                cohorts[source] = error
        cohort = cohorts[source]
        members.append(cohort if isinstance(cohort, Exception) else Experiment(config, *cohort, pool, title))
    if all(isinstance(each, Exception) for each in members):
        raise cast(Exception, members[0])
    return members


def _check_free(root: Path, members: list[Experiment]) -> None:
    """An earlier ranking gives way if some member continues the cohort that was fitted there last."""
    outputs.check_table(root / TABLE, ["member", "status"], {path for m in members for path in m.config.data.files})
    newest = max(root.glob(f"*/{RECORD}"), key=lambda path: path.stat().st_mtime, default=None)
    if (root / TABLE).exists() and newest and (earlier := Record.find(newest.parent)):
        cohorts = {each.fingerprint: each.data for each in members}
        outputs.check_cohort(root, earlier, members[0].config, *cohorts.values())


def _parent(plan: Sweep, key: str, label: str) -> Tracked:
    """The run of an earlier start of this sweep, or a new one."""
    varied = {name: [changes[name] for changes in plan.changes] for name in plan.changes[0]}
    parent = Tracked(plan.base.name, label, plan.base.flat() | varied, {SWEEP: key})
    with store.reaching():
        if earlier := next(store.find_runs([plan.base.name], {SWEEP: key}), None):
            parent.resume(earlier.info.run_id)
    return parent


def _folder(member: Experiment, sweep_label: str) -> Path:
    return member.config.folder(sweep_label) / member.label


def _run_members(
    members: dict[str, Experiment], pool: workers.Workers, parent_id: str, label: str
) -> dict[str, Record | Exception]:
    outcomes: dict[str, Record | Exception] = {}
    with store.reaching():
        for child in store.find_runs({each.config.name for each in members.values()}, {PARENT: parent_id}):
            key = child.data.tags.get(uploads.KEY, "")
            is_done = child.info.status == "FINISHED" and key in members
            if is_done and (record := Record.find(_folder(members[key], label))):
                outcomes.setdefault(key, record.model_copy(update={"run_id": child.info.run_id}))
    missing = [each for key, each in members.items() if key not in outcomes]
    engine.announce("sweep", f"{len(missing)} members to fit, {len(outcomes)} done already")
    threads = ThreadPoolExecutor(pool.slots)  # each waits for a worker, and has the flow's context for its tasks
    try:
        futures = {m.key: threads.submit(copy_context().run, _run_member, m, parent_id, label) for m in missing}
        return outcomes | {key: future.result() for key, future in futures.items()}
    except BaseException:
        pool.close()  # or the threads would wait for the fits under way
        raise
    finally:
        threads.shutdown(cancel_futures=True)


def _run_member(member: Experiment, parent_id: str, label: str) -> Record | Exception:
    folder = _folder(member, label)
    try:
        with member.tracked({PARENT: parent_id}) as child:
            record = member.upload(member.publish(folder, child), folder, child)
            child.close()
    except (InputError, Failure) as error:
        return error
    checkpoints.forget(member.key)
    terminal.line("done", member.title)
    return record
