import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from threading import current_thread

import pytest
import torch

from leaspy_lib.errors import InputError
from leaspy_lib.workers import begin, locally, process, spread, spreading, using

SCRIPT = """
import os, pathlib, time
from leaspy_lib.workers import process, spread, spreading, using

print("began")
spreading.START_SECONDS = process.START_NICENESS = 0
caller, mark = os.getpid(), pathlib.Path("mark")

class Square(int):
    pass

def work(number):
    if os.getpid() != caller:
        print("noise")
        mark.touch()
    while not mark.exists():
        time.sleep(0.02)
    return Square(number**2)

with using(2):
    squares = spread(work, range(5))
print(squares, all(type(each) is Square for each in squares))
"""


@pytest.fixture
def shared(tmp_path, monkeypatch):
    """`spread` over two processes, where the caller holds back until the other has taken a job."""
    monkeypatch.setattr(spreading, "START_SECONDS", 0)
    monkeypatch.setattr(process, "START_NICENESS", 0)
    caller, mark = os.getpid(), tmp_path / "mark"

    def run(work, items):
        def job(item):
            if os.getpid() != caller:
                mark.touch()
            while not mark.exists():
                time.sleep(0.02)
            return work(item, os.getpid() == caller)

        mark.unlink(missing_ok=True)
        with using(2):
            return spread(job, items)

    return run


def test_results_come_in_order_from_both_processes_with_one_thread_each(shared):
    results = shared(lambda item, here: (item, here, torch.get_num_threads()), range(30))
    items, places, threads = zip(*results, strict=True)
    assert (items, set(places), set(threads)) == (tuple(range(30)), {True, False}, {1})


def test_jobs_within_a_job_stay_in_its_process(shared):
    def inner(item, here):
        return set(spread(lambda _: os.getpid(), range(4))) == {os.getpid()}

    assert all(shared(inner, range(6)))


def test_a_refusal_is_returned_and_any_other_error_raised(shared):
    def work(item, here):
        if item % 2:
            raise InputError(f"not {item}")
        return 1 / (item - 4)

    assert list(map(str, shared(work, range(4)))) == ["-0.25", "not 1", "-0.5", "not 3"]
    with pytest.raises(ZeroDivisionError):
        shared(work, range(6))


@pytest.mark.parametrize("fail", [lambda: 1 / 0, lambda: os._exit(1)])
def test_a_job_that_fails_elsewhere_is_done_here(shared, fail):
    assert shared(lambda item, here: item if here else fail(), range(5)) == [0, 1, 2, 3, 4]


def test_an_interruption_ends_the_job_under_way(shared, tmp_path):
    psutil, noted = pytest.importorskip("psutil"), tmp_path / "pid"

    def work(item, here):
        if not here:
            noted.with_suffix(".new").write_text(str(os.getpid()))
            noted.with_suffix(".new").rename(noted)
            time.sleep(3600)
        while not noted.exists():
            time.sleep(0.02)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        shared(work, range(2))
    with suppress(psutil.NoSuchProcess):
        psutil.Process(int(noted.read_text())).wait(600)
    assert not psutil.pid_exists(int(noted.read_text()))


def test_no_process_starts_for_jobs_that_are_quicker_than_its_start(monkeypatch):
    started = []
    monkeypatch.setattr(spreading, "START_SECONDS", 3600)
    monkeypatch.setattr(process.Process, "__init__", started.append)
    with using(4):
        assert spread(time.sleep, [0.05] * 4) == [None] * 4
    assert not started


def test_the_callers_threads_are_given_back():
    torch.set_num_threads(2)
    try:
        assert spread(lambda _: torch.get_num_threads(), [0]) == [1]
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(1)


def test_a_script_needs_no_main_guard(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert (done.stdout, done.stderr) == ("began\n[0, 1, 4, 9, 16] True\n", "")


def test_an_executor_takes_every_job_and_its_own_failure_is_raised():
    with ThreadPoolExecutor(2, "pool") as executor, using(executor, slots=2):
        assert all(name.startswith("pool") for name in spread(lambda _: current_thread().name, range(5)))
        assert spread(lambda _: current_thread().name, [0], device="cuda") == [current_thread().name]
        executor.shutdown()
        with pytest.raises(RuntimeError, match="shutdown"):
            spread(abs, range(5))


def test_a_terminal_shows_the_progress_of_the_outer_jobs(monkeypatch, capsys):
    for name, value in {"FORCE_COLOR": "1", "TERM": "xterm"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("multiprocessing.parent_process", lambda: None)
    spread(lambda _: spread(abs, range(2), "inner"), range(3), "folds")
    shown = capsys.readouterr().err
    assert "folds" in shown and "2/3" in shown and "inner" not in shown


@pytest.mark.parametrize("workers", [0, True, 1.5, "all", ThreadPoolExecutor(1)])
def test_impossible_workers_are_refused(workers):
    with pytest.raises(InputError, match="number of processes"), using(workers):
        pass


def test_others_work_on_what_was_begun_until_the_caller_joins(monkeypatch, tmp_path):
    monkeypatch.setattr(spreading, "START_SECONDS", 0)
    monkeypatch.setattr(process, "START_NICENESS", 0)
    with using(2):
        finish = begin(lambda item: (tmp_path / item).touch() or os.getpid(), "abc")
    while not (tmp_path / "c").exists():
        time.sleep(0.02)
    assert os.getpid() not in finish()


def test_jobs_can_be_kept_from_an_executor():
    with ThreadPoolExecutor(2) as executor, using(executor, slots=2), locally():
        assert spread(lambda _: current_thread().name, [0]) == [current_thread().name]
