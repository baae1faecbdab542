import csv

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from leaspy_lib.data import read_table, write_csv
from leaspy_lib.files import replacing


@pytest.mark.parametrize("dtype", [str, object, "category"])
def test_text_stays_text_and_comes_back(dtype, tmp_path):
    ids = ["=1+1", "+7", "-7", "@a", "'=b", "'c", "007", "NA", 'a,"b"']
    frame = pd.DataFrame({"ID": ids, "=tau": -0.1})
    write_csv(frame.astype({"ID": dtype}).set_index("ID"), tmp_path / "a.csv")
    header, *rows = csv.reader((tmp_path / "a.csv").read_text().splitlines())
    assert header == ["ID", "'=tau"]
    assert rows[:5] == [[text, "-0.1"] for text in ("'=1+1", "'+7", "'-7", "'@a", "''=b")]
    assert_frame_equal(read_table(tmp_path / "a.csv"), frame)


def test_numbers_among_text_stay_numbers(tmp_path):
    write_csv(pd.DataFrame({"value": [-1.5, "-x"], "n": 1}), tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_text("utf-8-sig").split() == ["value,n", "-1.5,1", "'-x,1"]


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("old")
    with pytest.raises(OSError, match="full"), replacing(path) as temporary:
        temporary.write_text("half")
        raise OSError("disk full")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_replacing_keeps_a_private_file_private(tmp_path):
    path = tmp_path / "a.csv"
    path.touch(0o600)
    mode = path.stat().st_mode
    with replacing(path) as temporary:
        temporary.write_text("new")
    assert (path.read_text(), path.stat().st_mode) == ("new", mode)


def test_a_long_table_comes_back_to_the_last_bit(tmp_path):
    odd = [2.0, -0.0, 1e-7, 1e22, 1 / 3, float("inf"), float("nan"), -123456789012.0]
    frame = pd.DataFrame({"odd": odd * 200, "whole": 3.0, "count": 3}, index=range(1600, 0, -1))
    write_csv(frame, tmp_path / "a.csv")
    back = pd.read_csv(tmp_path / "a.csv", engine="pyarrow")
    assert_frame_equal(back, frame.reset_index(drop=True), check_exact=True)
