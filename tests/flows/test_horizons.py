"""How `--horizon` is written, and what it means beside the unit of a table."""

from argparse import ArgumentTypeError

import pandas as pd
import pytest

from leaspy_flows.cli.horizons import horizons
from leaspy_flows.prediction import Predictor
from leaspy_lib import Data
from leaspy_lib.errors import InputError
from leaspy_lib.models import ConstantModel

VISITS = pd.DataFrame(
    [(id, month, id + month / 9) for id in range(6) for month in (0, 6, 12)], columns=["ID", "TIME", "y"]
)


@pytest.fixture(scope="module")
def model():
    return ConstantModel().fit(Data.from_dataframe(VISITS, time_unit="months"))


def test_spellings():
    assert horizons("5,0.5") == [(5, None), (0.5, None)]
    assert horizons("6m,2 Years,12w,90d") == [(6, "months"), (2, "years"), (12, "weeks"), (90, "days")]
    assert horizons("6,12m") == [(6, "months"), (12, "months")]
    with pytest.raises(ArgumentTypeError, match="6m"):
        horizons("6h")


def test_a_table_in_months(model, site):
    model.save(site.work / "model.json")
    VISITS[:2].to_csv(site.work / "new.csv", index=False)
    line = "predict model.json new.csv data.time_unit=months --output out.csv --horizon "
    assert "beyond the follow-up that the model has seen, 12 months" in site.call(line + "1y,6m,12m")
    forecast = pd.read_csv(site.work / "out.csv")[["TIME", "months", "extrapolated"]]
    assert forecast.to_numpy().tolist() == [[1, 12, False], [1.5, 18, True]]
    with pytest.raises(InputError, match="ambiguous"):
        site.call(line + "6,12")


def test_a_served_model_takes_a_unit(model):
    predictor = Predictor(model, {"time_unit": "months"})
    assert predictor.predict(VISITS[:2], {"horizon": 3.0, "unit": "months"})["months"].tolist() == [9]
    with pytest.raises(InputError, match="ambiguous"):
        predictor.predict(VISITS[:2], {"horizon": 3.0})
