"""What SAS, SPSS, Stata and Excel store in ways of their own."""

import re
import zipfile

import numpy as np
import pandas as pd
import pytest

from leaspy_lib.data import Data
from leaspy_lib.errors import InputError

pyreadstat = pytest.importorskip("pyreadstat")
openpyxl = pytest.importorskip("openpyxl")
WRITERS = {"sav": "write_sav", "dta": "write_dta", "xpt": "write_xport"}
DAYS = 18_263  # from 1960 to 2010


@pytest.fixture
def saved(tmp_path):
    def save(suffix, table, **options):
        getattr(pyreadstat, WRITERS[suffix])(pd.DataFrame(table), str(path := tmp_path / f"a.{suffix}"), **options)
        return path

    return save


@pytest.mark.parametrize(
    ("suffix", "form", "stored", "age"),
    [
        *(("dta", form, DAYS, 60) for form in ("%td", "%tdCCYY-NN-DD", "%tdnn/dd/YY", "%-td", "%d", "%dD_m_Y")),
        *(("dta", form, DAYS * 86_400e3, 60) for form in ("%tc", "%tC", "%tcDDmonCCYY_HH:MM")),
        ("dta", "%tw", 50 * 52, 60.01),
        ("dta", "%tm", 50 * 12, 60.04),
        ("dta", "%tq", 50 * 4, 60.125),
        ("dta", "%th", 50 * 2, 60.25),
        ("dta", "%ty", 2010, 60.5),
        *(
            ("xpt", form, DAYS, 60)
            for form in (
                "DATE9.",
                "DATE11.",
                "YYMMDD10.",
                "DDMMYYS10.",
                "MONYY7.",
                "WORDDATE18.",
                "E8601DA10.",
                "YYQ6.",
            )
        ),
        *(("xpt", form, DAYS * 86_400, 60) for form in ("DATETIME20.", "DATETIME22.3", "E8601DT19.", "DTDATE9.")),
        *(
            ("sav", form, 13_481_683_200, 60)
            for form in ("DATE11", "ADATE10", "EDATE10", "MOYR8", "QYR8", "DATETIME20")
        ),
    ],
)
def test_date_formats(suffix, form, stored, age, saved):
    path = saved(
        suffix, {"ID": ["a"], "born": "1950-01-01", "TIME": float(stored), "y": 1}, variable_format={"TIME": form}
    )
    assert Data.read(path, birth_date="born").times[0] == pytest.approx(age, abs=0.005)


@pytest.mark.parametrize("suffix", ["sav", "dta", "xpt"])
def test_an_impossible_date_matters_only_where_it_is_used(suffix, saved):
    form = {"sav": "DATE11", "dta": "%td", "xpt": "DATE9."}[suffix]
    path = saved(
        suffix, {"ID": ["a"], "TIME": 70, "y": 1, "seen": 9e13, "born": "1950-01-01"}, variable_format={"seen": form}
    )
    assert Data.read(path, outcomes=["y"]).times.tolist() == [70]
    with pytest.raises(InputError, match="'seen', row 1: not a date"):
        Data.read(path, outcomes=["y"], time_column="seen", birth_date="born")


@pytest.mark.parametrize("suffix", ["dta", "parquet", "csv"])
def test_a_code_in_single_precision(suffix, tmp_path):
    table, path = pd.DataFrame({"ID": "a", "TIME": [1.0, 2.0], "y": np.float32([99.9, 0.5])}), tmp_path / f"a.{suffix}"
    {
        "dta": lambda: table.to_stata(path, write_index=False),
        "parquet": lambda: table.to_parquet(path),
        "csv": lambda: table.to_csv(path, float_format="%.8g"),
    }[suffix]()
    assert Data.read(path, missing=[99.9]).values.tolist() == [[0.5]]


@pytest.mark.parametrize("suffix", ["sav", "dta"])
@pytest.mark.parametrize(
    ("labels", "code"),
    [({1: "F", 2: "M", 9: "not told"}, 9), ({1: "F", 2: "M"}, 9), ({1: "F", 2: "M", 9: "not told"}, "not told")],
)
def test_a_code_in_a_labelled_covariate(suffix, labels, code, saved):
    path = saved(suffix, {"ID": [1, 2, 9], "TIME": 70, "y": 1, "sex": [1, 9, 2]}, variable_value_labels={"sex": labels})
    data = Data.read(path, covariates=["sex"], missing=[code], incomplete="drop")
    assert data.covariates["sex"].to_dict() == {"1": "F", "9": "M"}


def test_labels_say_what_a_code_is(saved):
    table = {"ID": [1, 1, 2], "TIME": [70, 71, 70], "y": [3, 8, 4], "EVENT_TIME": 75, "EVENT_BOOL": [1, 1, 2]}
    path = saved("sav", table, variable_value_labels={"y": {8: "Refused"}, "EVENT_BOOL": {1: "Alive", 2: "Dead"}})
    with pytest.raises(InputError, match="`event_labels`"):
        Data.read(path)
    data = Data.read(path, event_labels={1: 0, 2: 1})
    assert (data.values[:, 0].tolist(), data.event_names) == ([3, 4], {1: "Dead"})


@pytest.mark.parametrize(
    ("encoding", "name"),
    [("latin_1", "éé"), ("mac_roman", "éé"), ("euc_kr", "가"), ("euc_jp", "あ"), ("utf_8_sig", "é")],
)
def test_encodings_by_their_python_names(encoding, name, saved):
    path = saved("xpt", {"ID": ["@@"], "TIME": 70, "y": 1})
    path.write_bytes(path.read_bytes().replace(b"@@", name.encode(encoding)[-2:]))
    assert Data.read(path, encoding=encoding).ids.tolist() == [name]
    with pytest.raises(InputError, match="`encoding`"):
        Data.read(path, encoding="ascii")


@pytest.fixture
def book():
    book = openpyxl.Workbook()
    for row in (["ID", "TIME", "y", "total"], ["a", 70, 1, 2], ["a", 71, 2, "=C3*2"]):
        book.active.append(row)
    return book


def test_a_chart_sheet(book, tmp_path):
    book.create_chartsheet("Chart", 0).add_chart(openpyxl.chart.BarChart())
    book.save(tmp_path / "a.xlsx")
    assert Data.read(tmp_path / "a.xlsx", outcomes=["y"]).values.tolist() == [[1], [2]]


@pytest.mark.parametrize(
    ("stored", "expected"), [("<v />", None), ("", None), ("<v>0</v>", None), ("<v>4</v>", [2, 4])]
)
def test_a_formula_needs_its_result(stored, expected, book, tmp_path):
    book.save(tmp_path / "plain.xlsx")
    with zipfile.ZipFile(tmp_path / "plain.xlsx") as plain, zipfile.ZipFile(path := tmp_path / "a.xlsx", "w") as edited:
        for part in plain.namelist():
            edited.writestr(part, re.sub(rb"</f><v ?/>|</f><v></v>", f"</f>{stored}".encode(), plain.read(part)))
    if expected:
        assert Data.read(path).values[:, 1].tolist() == expected
    else:
        with pytest.raises(InputError, match="'total', row 3: a formula with no stored result"):
            Data.read(path)
