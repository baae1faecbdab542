"""The architecture page's two examples, as new files in a copy of the library that is otherwise unchanged."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
USE = """
import numpy as np, pandas as pd
from leaspy_lib import Outcome, VisitDesign, load
from leaspy_lib.models import build_model
from leaspy_lib.report import write_report

known = {"g": [1.0, 2.0], "v0": [0.06, 0.05], "tau_mean": 70, "tau_std": 5, "xi_std": 0.4, "noise_std": 0.04}
known |= {"asymmetry": [2.0, 0.6], "noise_skew": [1.5, 0.7]}
outcomes = {"score": Outcome(best=30, worst=0), "marker": Outcome()}
true = type(build_model("richards")).from_parameters(known, outcomes, obs_models="two-piece")
data = true.simulate(400, seed=0, visits=VisitDesign(8, 1.5, 0.1, 65, 5)).data
assert (data.values[:, 0] == 30).mean() > 0.03  # so the law is censored too

model = true.clone().fit(data)
summary = model.summary()
errors = (summary["estimate"] - true.estimates()) / summary["std_error"]
assert model.converged and model.n_parameters == 13 and (errors.abs() < 4).all(), (model.verdict, errors)
assert (summary.loc[["asymmetry[score]", "noise_skew[score]"], "lower"] > 1).all()

new = model.simulate(300, seed=1).data
first = np.arange(new.n_visits) - new.starts[new.subject_of_visit] < 3
later = new.keep_visits(~first).to_dataframe()
forecast = model.forecast(new.keep_visits(first), later).query("outcome == 'marker'")
assert 0.93 < later["marker"].between(forecast["lower"].to_numpy(), forecast["upper"].to_numpy()).mean() < 0.97

model.save("model.json")
pd.testing.assert_frame_equal(load("model.json").summary(), summary)
pd.testing.assert_frame_equal(*(each.forecast(data, {"S001": [80]}) for each in (model, load("model.json"))))
write_report("report.html", model, data)
"""


def test_a_noise_law_and_a_curve_are_one_small_file_each(tmp_path):
    shutil.copytree(ROOT / "leaspy_lib", tmp_path / "leaspy_lib")
    page = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    files = re.findall(r"`(leaspy_lib/\S+\.py)`:\n\n```python\n(.*?)```", page, re.S)
    assert len(files) == 2
    for path, code in files:
        assert code.count("\n") < 50 and not (tmp_path / path).exists()
        (tmp_path / path).write_text(code, encoding="utf-8")
    done = subprocess.run([sys.executable, "-c", USE], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    report = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "Power of the logistic curve" in report and "noise_skew[marker]" in report
