"""Draws forecast.png from the bundled synthetic cohort: python docs/images/forecast.py"""

from pathlib import Path

import numpy as np

from leaspy_lib.examples import load_example
from leaspy_lib.models import LogisticModel
from leaspy_lib.report import plots, to_png
from leaspy_lib.report.figures import panels

data = load_example()
n_values = np.add.reduceat(np.isfinite(data.values).sum(1), data.starts[:-1])
subject = n_values.argmax()  # the one with the most values, held out of the fit
model = LogisticModel().fit(data.take(np.arange(data.n_subjects) != subject))

axes = panels(3, size=(3.6, 3.0))
for outcome, ax in zip(("MMSE", "ADAS", "Hippocampus"), axes, strict=True):
    plots.forecast(model, data, data.ids[subject], outcome, known_visits=3, ax=ax)
Path(__file__).with_suffix(".png").write_bytes(to_png(axes[0].figure))
