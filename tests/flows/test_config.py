import dataclasses
import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from leaspy_flows.cli.program import parse
from leaspy_flows.config.composition import PACKAGED, compose, to_yaml
from leaspy_flows.config.schema import MAX_MEMBERS, Config, Sweep
from leaspy_flows.experiment import stages
from leaspy_lib.data import Layout
from leaspy_lib.errors import InputError

ROOT = Path(__file__).parents[2]
FILES = sorted(f"{path.parent.name}={path.stem}" for path in PACKAGED.glob("*/*.yaml"))


def one(*arguments, **options):
    [config] = compose(Config, arguments, **options)
    return config


@pytest.mark.parametrize("choice", FILES)
def test_every_packaged_file_builds_a_model_and_a_reader(choice):
    path = ["data.path=visits.csv"] if re.search("file|paquid|pbcseq", choice) else []
    for config in compose(Config, [choice, *path], sweeping=True):
        assert config.model.build().kind == config.model.kind
        assert Layout.of(**config.data.layout()).time_column
        assert not config.data.example or stages.ingest(config.data).n_subjects > 50


def test_a_setting_that_the_library_gains_needs_no_other_mention(monkeypatch):
    wider = dataclasses.make_dataclass("Layout", [("site", str | None, None)], bases=(Layout,), frozen=True)
    monkeypatch.setattr("leaspy_lib.data.Layout", wider)
    members = compose(Config, ["data.site=007", "data.outcomes.FAQ.new=1", "model.parts=[a],null"], sweeping=True)
    plan = Sweep.model_validate_json(Sweep.of(members[::-1]).model_dump_json())
    config = plan.base.changed(plan.changes[1])
    assert (config.data.layout()["site"], config.data.layout()["outcomes"][2]["new"]) == ("007", 1)
    assert config.model.given() == {"kind": "auto", "parts": ["a"]}


@pytest.mark.parametrize("text", ["007", "1e3", "NO", "Données (2024)/l'étude, v2.csv", "a b [c] {d}=e"])
def test_paths_and_column_names_are_taken_as_typed(text):
    data = one("data=file", f"data.path={text}", f"data.id_column={text}").data
    assert (data.path, data.id_column) == (str(Path.cwd() / text), text)


@pytest.mark.parametrize(
    "arguments",
    [
        ["data.outcomes={Mémoire (%):{best:100,worst:0}}"],
        ["data.outcomes={'Mémoire (%)': {best: 100, worst: 0}}"],
        ["data.outcomes.Mémoire (%).best=100", "+data.outcomes.Mémoire (%).worst=0"],
    ],
)
def test_outcome_names_may_hold_what_hydra_refuses(arguments):
    outcomes = one("data=file", "data.path=x", *arguments).data.layout()["outcomes"]
    assert outcomes == [{"name": "Mémoire (%)", "best": 100, "worst": 0}]


@settings(max_examples=15, deadline=None, derandomize=True)
@given(
    st.sampled_from(["NO", "010", "1e3", "${x}", "null", "a: b", "???"])
    | st.text(st.characters(categories="LNPS"), min_size=1)
)
def test_written_settings_read_back(tmp_path_factory, name):
    file = tmp_path_factory.mktemp("conf") / "my cohort (1).yaml"
    file.write_text(to_yaml({"path": "x", "outcomes": {name: {"best": 0, "worst": 1}}, "time_column": f"{name}."}))
    data = one(f"data={file}").data
    assert (data.outcomes[0].name, data.time_column) == (name, f"{name}.")


def test_yes_and_no_are_names_wherever_a_name_can_stand(tmp_path):
    (file := tmp_path / "cohort.yaml").write_text(
        "path: x\nid_column: No\ntime_column: 010\nday_first: no  # a flag\ncovariates: [NO, on]\n"
        "event_labels: {No: 0, Yes: 1, 2: 2}\noutcomes:\n  OFF: {best: 1, worst: 9, log: yes}\n"
    )
    assert one(f"data={file}").data.layout() == {
        "id_column": "No",
        "time_column": "010",
        "day_first": False,
        "covariates": ["NO", "on"],
        "event_labels": {"No": 0, "Yes": 1, "2": 2},
        "outcomes": [{"name": "OFF", "best": 1, "worst": 9, "log": True}],
    }
    for labels in ("{No:0,Yes:1}", "{No: 0, Décédé: 1}"):
        assert one(f"data.event_labels={labels}").data.event_labels["No"] == 0


def test_on_windows_a_backslash_before_an_interpolation_parts_folders(monkeypatch, tmp_path):
    assert one(r"output=results\${name}").output.endswith("results${name}")
    monkeypatch.setattr("leaspy_flows.config.text.SEPARATOR", "\\")
    (file := tmp_path / "mine.yaml").write_text(r"output: results\${name}\{run}")
    for argument in (r"output=results\${name}\{run}", f"experiment={file}"):
        assert one(argument, "name=study").output.endswith(r"results\study\{run}")


def printed(line, capsys):
    with pytest.raises(SystemExit) as end:
        (arguments := parse(shlex.split(line))).handler(arguments)
    assert end.value.code == 0
    return capsys.readouterr().out


def test_cfg_prints_the_configuration_and_m_makes_a_sweep(capsys):
    assert Config.model_validate(yaml.safe_load(printed("run seed=3 --cfg job --resolve", capsys))) == one("seed=3")
    documents = yaml.safe_load_all(printed("run -m model=lme,linear -c job -p model", capsys))
    assert list(documents) == [{"kind": "lme"}, {"kind": "linear"}]


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("swe", ["sweep"]),
        ("run mod", ["model.", "model="]),
        ("run seed=1 evaluation=n", ["evaluation=none"]),
        ("sweep model.n_cl", ["model.n_clusters="]),
        ("predict model.json new.csv data.id_c", ["data.id_column="]),
    ],
)
def test_the_shell_completes_commands_groups_and_settings(typed, expected, capsys):
    line = f"leaspy-flow {typed}"
    script = f"""{printed("-sc install=bash", capsys)}
        COMP_WORDBREAKS=' ' COMP_LINE='{line}' COMP_POINT={len(line)} COMP_TYPE=9
        _python_argcomplete leaspy-flow
        echo "${{COMPREPLY[@]}}"
    """
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-c", script], capture_output=True, text=True, env=os.environ | path)
    assert sorted(done.stdout.split()) == expected


def test_a_mapping_merges_and_a_list_replaces():
    assert len(one("data.outcomes={CDR:{best:0,worst:3}}").data.outcomes) == 5
    assert len(one("data.outcomes=[MMSE]").data.outcomes) == 1
    assert one("experiment=paquid_joint", "data.path=x", "model.covariates={xi:[CEP]}").model.covariates == {
        "xi": ["CEP"]
    }


def test_overrides_reach_interpolations_and_remove_keys():
    config = one("name=study", "seed=0", "~data.outcomes.FAQ")
    assert config.folder("label") == Path.cwd() / "results/study/label"
    assert [outcome.name for outcome in config.data.outcomes] == ["MMSE", "ADAS", "Hippocampus"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("+typo=1", "Unknown setting 'typo'"),
        ("model.sorce_dimension=1", "`model`.*Did you mean 'source_dimension'"),
        ("data.id_colum=a", "`data`.*Did you mean 'id_column'"),
        ("data.outcomes.FAQ.bst=0", "Did you mean 'best'"),
        ("algorithm.n_iter=0", "`algorithm`.*n_iter"),
        ("model=lme model.source_dimension=1", "`model`.*source_dimension"),
        ("algorithm.seed=1", "sets seed itself"),
        ("model=logistc", "Did you mean 'logistic'"),
        ("data=file", "add data.path="),
        ("data.path=x.csv", "add data=file"),
        ("seed=-1", "seed=-1.*greater than or equal to 0"),
        ("seed=0,1", "leaspy-flow sweep"),
        ("experiment=sources", "leaspy-flow sweep"),
        ("name=../up", "letters, digits"),
        ("simulation.dropout=nan", "simulation.dropout"),
        ("name=${nothing}", "nothing"),
        ("~data.nothing", "no setting"),
        ("visits.csv", "key=value"),
    ],
)
def test_bad_settings_name_their_remedy(arguments, message):
    with pytest.raises(InputError, match=message):
        one(*shlex.split(arguments)).check()


def test_sweeps_take_hydras_multirun_syntax():
    members = compose(
        Config, ["model=glob(l*,exclude=lme)", "seed=range(0,2)", "model.covariates=[],['a b']"], None, True
    )
    assert [(m.model.kind, m.seed, m.model.covariates) for m in members] == [
        (kind, seed, covariates) for kind in ("linear", "logistic") for seed in (0, 1) for covariates in ([], ["a b"])
    ]
    plan = Sweep.model_validate_json(Sweep.of(members).model_dump_json())
    assert [plan.base.changed(changes) for changes in plan.changes] == members


def test_the_largest_sweep_fits_in_prefects_parameters_and_a_larger_is_refused_at_once():
    members = compose(Config, [f"seed=range({MAX_MEMBERS // 4})", "model=logistic,joint,mixture,lme"], None, True)
    assert len(members) == MAX_MEMBERS
    assert len(json.dumps(Sweep.of(members).model_dump())) < 512 * 1024
    with pytest.raises(InputError, match="1 to 1,000 members"):
        compose(Config, ["seed=range(1000000000000)", "evaluation.seed=range(1000)"], None, True)


def test_a_users_folder_wins_over_packaged_files(tmp_path):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/sources.yaml").write_text("name: mine\nsweep: {seed: 'range(3,5)', model: [linear, lme]}")
    members = compose(Config, ["experiment=sources", "model=joint"], tmp_path, sweeping=True)
    assert [(m.name, m.seed, m.model.kind) for m in members] == [("mine", 3, "joint"), ("mine", 4, "joint")]


def test_every_command_in_the_manual_is_valid(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("cohort.yaml", "trial.yaml"):
        Path(name).write_text("path: visits.csv")
    pages = "\n".join(page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]).replace("\\\n", "")
    blocks = "\n".join(pages.split("```")[1::2])
    lines = re.findall(r"^(?:\.venv/bin/)?leaspy-flow (.*)", blocks, re.M)
    assert len(lines) > 20
    for line in lines:
        arguments = parse(shlex.split(line, comments=True))
        if "overrides" in arguments and not getattr(arguments, "config_dir", None):
            sweeping = arguments.command in ("sweep", "schedule") or getattr(arguments, "multirun", False)
            for job in compose(arguments.schema, arguments.overrides, sweeping=sweeping):
                job.check()


@pytest.mark.parametrize(
    ("line", "status"), [("--help", 0), ("run evaluation.typo=1", 2), ("sweep seed=range(2000)", 2)]
)
def test_help_and_config_errors_import_nothing_heavy(line, status, tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "leaspy_flows", *line.split()]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    imported = set(re.findall(r"\| +(\w+)$", done.stderr, re.M))
    assert done.returncode == status
    assert "argparse" in imported
    assert not imported & {"torch", "prefect", "mlflow", "pandas"}
    assert "Traceback" not in done.stderr
