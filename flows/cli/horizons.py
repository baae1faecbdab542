"""How `--horizon` is written."""

HELP = "time after the last visit, as 2 or 1,2,5 (1)"


def horizons(text: str) -> list[float]:
    return sorted({float(each) for each in text.split(",")})
