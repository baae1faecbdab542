"""However a table is saved, it gives the same cohort."""

import sys
from datetime import date

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from leaspy_lib.data import Data, Outcome, limits
from leaspy_lib.errors import InputError

CLEAN = """ID,TIME,memory,speed
007,70.5,0.1,0.2
007,71.25,0.25,0.4
1e3,64,0.3,
1e3,65.5,,0.45
1e3,67.125,0.5,0.625
NA,80.75,0.75,1
"""
LINES = CLEAN.splitlines()
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def each_line(change):
    return "".join(change(number, line) + "\n" for number, line in enumerate(LINES))


def quoted(line, delimiter=","):
    return ",".join(f'"{cell}"' for cell in line.split(delimiter))


def missing_as(spelling):
    return CLEAN.replace(",\n", f",{spelling}\n").replace(",,", f",{spelling},")


FORMS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": missing_as("NA").replace(",", " "),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": EUROPEAN,
    "quoted decimal commas": "\n".join(quoted(line, ";") for line in EUROPEAN.splitlines()),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "utf-16 big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "mac line ends": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "titles": 'Étude, mémoire, 2020\nID,A-17\n"Exported\nby hand"\n\n' + CLEAN,
    "separator line": "sep=;\n" + EUROPEAN,
    "empty rows": "\n" + CLEAN.replace("\nNA", "\n\n,,,\n  \n,\nNA") + "\n\n",
    "empty columns": each_line(lambda _, line: f",{line.replace(',', ',,', 1)},"),
    "delimiter after the header": CLEAN.replace("speed", "speed,"),
    "delimiter after the rows": each_line(lambda number, line: line + "," * (number > 0)),
    "names in another case": CLEAN.replace("ID,TIME", " id , Time "),
    "padded cells": CLEAN.replace(",", " , ").replace(" 0.75", "\u00a00.75"),
    "quotes": each_line(lambda _, line: quoted(line)),
    "write.csv of R": each_line(lambda number, line: f'"{number or ""}",{line}'),
    "write.table of R": each_line(lambda number, line: f'"{number}",{line}' if number else line),
    "index of pandas": each_line(lambda number, line: f"{number or 'Unnamed: 0'},{line}"),
    "exponents": CLEAN.replace("0.25", "2.5E-1"),
    "first row only": CLEAN.replace("007,71", ",71").replace("1e3,65", ",65").replace("1e3,67", ",67"),
    "rows reversed": "\n".join([LINES[0], *LINES[:0:-1]]),
    **{f"missing as {word}": missing_as(word) for word in ["NA", "n/a", "NaN", "NULL", ".", ".a", "#N/A", "-", "None"]},
}


@pytest.mark.parametrize("form", FORMS)
def test_text_forms(form, read, frame):
    data = read(FORMS[form])
    assert_frame_equal(data.to_dataframe(), frame)
    assert data.dropped == {}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", ["Mémoire (% rappel)", "Größe [µm³] ±", "à"])
def test_accents_in_names_ids_and_paths(name, encoding, read):
    data = read(CLEAN.replace("memory", name).replace("NA", "Zoë").encode(encoding), name="mes données é.CSV")
    assert list(data.outcomes) == [name, "speed"]
    assert data.ids.tolist() == ["007", "1e3", "Zoë"]


def test_another_code_page_is_a_setting(read):
    assert "память" in read(CLEAN.replace("memory", "память").encode("cp1251"), encoding="cp1251").outcomes


def test_accents_match_however_they_are_composed(read):
    data = read("ID,TIME,Me\u0301moire\nZoe\u0308,70,1\nZoë,71,2\n", outcomes=["MÉMOIRE"])
    assert (data.ids.tolist(), list(data.outcomes)) == (["Zoë"], ["MÉMOIRE"])


@pytest.mark.parametrize("missing", [[-99, "refused"], {"Memory": [-99.0], "speed": "REFUSED"}])
def test_declared_missing_codes(missing, read, frame):
    content = CLEAN.replace(",,", ",-99.00,").replace(",\n", ",refused\n")
    assert_frame_equal(read(content, missing=missing).to_dataframe(), frame)


@pytest.mark.parametrize(
    ("cells", "decimal", "expected"),
    [
        (["1,234", "5"], ".", [1234, 5]),
        (["1,234", "5"], ",", [1.234, 5]),
        (["1.234", "0,5"], ",", [1234, 0.5]),
        (["1,234", "0,5"], None, [1.234, 0.5]),
        (["1.234", "5"], None, [1.234, 5]),
        (["1,234.5", "−2"], None, [1234.5, -2]),
        (["1.234,5", "1\u202f234,5"], None, [1234.5, 1234.5]),
        (["TRUE", "false"], None, [1, 0]),
    ],
)
def test_spellings_of_numbers(cells, decimal, expected, read):
    assert read("ID;TIME;y\na;1;{}\na;2;{}\n".format(*cells), decimal=decimal).values[:, 0].tolist() == expected


@pytest.mark.parametrize("cells", [["1,234", "5"], ["1,234", "0.5"], ["1.234", "0,5"]])
def test_an_ambiguous_number_names_its_setting(cells, read):
    with pytest.raises(InputError, match=r"'y', row 2: ambiguous.*`decimal`"):
        read("ID;TIME;y\na;1;{}\na;2;{}\n".format(*cells))


def test_parquet(frame, tmp_path):
    frame.set_index(["ID", "TIME"]).to_parquet(tmp_path / "a.parquet")
    assert_frame_equal(Data.read(tmp_path / "a.parquet").to_dataframe(), frame)
    frame.iloc[[3, 0, 5, 1, 2, 4]].to_parquet(tmp_path / "a.parquet")  # pandas stores this index as a column
    assert_frame_equal(Data.read(tmp_path / "a.parquet").to_dataframe(), frame)


@pytest.fixture
def workbook(tmp_path):
    pytest.importorskip("python_calamine")
    openpyxl = pytest.importorskip("openpyxl")

    def write(**sheets):
        book = openpyxl.Workbook()
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            for row in rows:
                sheet.append(row)
        book.save(tmp_path / "study.xlsx")
        return tmp_path / "study.xlsx"

    return write


def rows_of(frame):
    return [list(frame), *frame.astype(object).where(frame.notna(), None).to_numpy().tolist()]


def test_excel_with_titles_notes_and_numbers_typed_as_text(workbook, frame):
    rows = [[None, *row] for row in rows_of(frame)]
    rows[1][3], rows[3][4] = "0,1", "n/a"
    path = workbook(notes=[["Read me"], ["ID", "the subject"]], visits=[["Study"], [], *rows[:3], [], *rows[3:]])
    assert_frame_equal(Data.read(path, decimal=",").to_dataframe(), frame)


def test_excel_with_dates_and_a_sheet_of_subjects(workbook):
    path = workbook(
        visits=[["ID", "TIME", "y"], [7, date(2020, 3, 4), 0.5], ["b", "2020-03-04", 0.5]],
        people=[["ID", "born", "sex"], ["7", date(1960, 3, 4), "F"], ["b", date(1940, 3, 4), "M"]],
    )
    data = Data.read(path, birth_date="born", covariates=["sex"], subjects_sheet="people")
    assert (data.ids.tolist(), data.times.tolist(), data.covariates["sex"].tolist()) == (
        ["7", "b"],
        [60, 80],
        ["F", "M"],
    )


def test_excel_errors_name_the_sheet_and_row(workbook):
    path = workbook(visits=[[], ["ID", "TIME", "y"], ["a", 70, 0.5], ["a", 71, "#DIV/0!"], ["a", 72, "#N/A"]])
    with pytest.raises(InputError, match=r"sheet 'visits'.*'y', row 4: not a number"):
        Data.read(path)


def test_a_stray_cell_in_the_far_corner_is_refused_before_it_is_loaded(workbook, frame):
    book = pytest.importorskip("openpyxl").load_workbook(path := workbook(visits=rows_of(frame)))
    book["visits"]["XFD1048576"] = "x"
    book.save(path)
    with pytest.raises(InputError, match="XFD1048576, and the limit"):
        Data.read(path)


def test_two_sheets_of_visits_need_a_choice(workbook, frame):
    path = workbook(old=rows_of(frame[:2]), new=rows_of(frame))
    with pytest.raises(InputError, match="`sheet`"):
        Data.read(path)
    assert (Data.read(path, sheet="OLD").n_visits, Data.read(path, sheet=2).n_visits) == (2, 6)


@pytest.mark.parametrize(("suffix", "writer"), [("sav", "sav"), ("dta", "dta"), ("xpt", "xport")])
def test_spss_stata_and_sas(suffix, writer, frame, tmp_path):
    getattr(pytest.importorskip("pyreadstat"), f"write_{writer}")(frame, str(tmp_path / f"é a.{suffix}"))
    assert_frame_equal(Data.read(tmp_path / f"é a.{suffix}").to_dataframe(), frame)


def test_value_labels_make_categories_but_leave_scores(tmp_path):
    frame = pd.DataFrame({"ID": [1, 2], "TIME": 70, "CDR": [0, 1], "site": [1, 3], "school": [9, 12], "end": [4, 5]})
    labels = {"CDR": {0: "none", 1: "mild"}, "site": {1: "Lyon", 3: "Oslo"}, "school": {9: "the minimum"}}
    labels["end"] = {4: "alive", 5: "dead"}
    path = tmp_path / "a.sav"
    pytest.importorskip("pyreadstat").write_sav(frame.assign(EVENT_TIME=75), str(path), variable_value_labels=labels)
    for mapping in ({"alive": 0, "dead": 1}, {4: 0, 5: 1}):
        data = Data.read(path, covariates=["site", "school"], event_column="end", event_labels=mapping)
        assert data.to_dataframe().iloc[1].tolist() == ["2", 70, 1, 75, 1, "Oslo", 12]


@pytest.mark.parametrize(("name", "module"), [("a.xlsx", "python_calamine"), ("a.sas7bdat", "pyreadstat")])
def test_a_missing_extra_names_its_command(name, module, read, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=r'pip install "\.\[formats\]"'):
        read(CLEAN, name=name)


@pytest.mark.parametrize("suffix", ["xlsx", "xls", "parquet", "sas7bdat", "xpt", "sav", "dta", "rds", "csv"])
@pytest.mark.parametrize("size", [0, 2000])
def test_damaged_files(suffix, size, read):
    with pytest.raises(InputError, match=rf"Cannot read a\.{suffix}"):
        read(np.random.default_rng(0).bytes(size), name=f"a.{suffix}")


def test_no_such_file(tmp_path):
    with pytest.raises(InputError, match="no file at"):
        Data.read(tmp_path / "absent.csv")


@pytest.mark.parametrize("limit", ["FILE_BYTES", "COLUMNS", "OUTCOMES", "VISITS_PER_SUBJECT"])
def test_limits(limit, read, monkeypatch):
    monkeypatch.setattr(limits, limit, 1)
    with pytest.raises(InputError, match="the limit is 1"):
        read(CLEAN)


def test_five_hundred_outcomes(read):
    names = [f"y{k}" for k in range(500)]
    data = read(f"ID,TIME,{','.join(names)}\na,70,{','.join(map(str, range(500)))}\n")
    assert data.values.tolist() == [list(range(500))]


def test_a_file_of_many_blocks_keeps_its_row_numbers(read):
    content = "ID,TIME,y\n\n" + "".join(f"subject-{row // 5:012},{row % 5},0.5\n" for row in range(200_000))
    assert read(content + "z,1,NA\nz,2,1\n").n_visits == 200_001
    with pytest.raises(InputError, match="row 200004: outside"):
        read(content + " \nz,1,2\n", outcomes={"y": Outcome(0, 1)})
