"""The largest input that is read. Each limit is checked before the work that it bounds."""

from leaspy_lib.data.problems import DataError

FILE_BYTES = 8 * 2**30
WORKBOOK_BYTES = 2**30  # once unpacked
SHEET_CELLS = 100_000_000
CELLS = 2_000_000_000  # of a Parquet file, which compresses
COLUMNS = 20_000
OUTCOMES = 2_000
VISITS_PER_SUBJECT = 100_000
EVENT_TYPES = 8  # 9, 99 and the like usually stand for "unknown"
MAGNITUDE = 1e15


def check_limit(size: int, limit: int, what: str) -> None:
    if size > limit:
        raise DataError(f"There are {size:,} {what}, and the limit is {limit:,}. Keep only what the study needs.")
