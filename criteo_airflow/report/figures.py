"""How figures are written."""

from datetime import UTC, datetime

from rich.filesize import decimal

ABSENT = "\N{EN DASH}"
# Each with its length in seconds, and the time from which it is used.
UNITS = (("days", 86_400, 172_800), ("h", 3600, 7200), ("min", 60, 120), ("s", 1, 1))


def short(number: float) -> str:
    """Three digits and a letter, for axes and labels."""
    number = float(f"{number:.3g}")
    for letter, unit in (("B", 1e9), ("M", 1e6), ("k", 1e3)):
        if number >= unit:
            return f"{number / unit:g}{letter}"
    return f"{number:g}"


def size(number: float) -> str:
    return decimal(round(number)).replace(".0 ", " ")


def duration(seconds: float) -> str:
    for unit, length, start in UNITS:
        if seconds >= start:
            return f"{seconds / length:.1f}".removesuffix(".0") + f" {unit}"
    return f"{float(f'{seconds * 1000:.2g}'):g} ms"


def percent(share: float) -> str:
    return f"{share * 100:.3g}%"


def metric(value: float | None) -> str:
    return ABSENT if value is None else f"{value:.4f}"


def moment(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M} UTC"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
