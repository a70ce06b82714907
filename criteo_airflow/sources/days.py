"""The days that a source holds, and whether each is there whole and only once."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from datetime import date, timedelta

from criteo_airflow.errors import BadInput
from criteo_airflow.manifests.plan import SourceFile
from criteo_airflow.sources import names

DAYS_IN_A_SINGLE_FILE = 7
VALIDATION = "a validation split, which is never trained on"


class Incomplete(BadInput):
    """Some of a day has not arrived. A scheduled run waits for it."""

    @property
    def finding(self) -> str:
        """The message without its last sentence, the remedy."""
        return str(self).rpartition(". ")[0]


@dataclass(frozen=True)
class ListedDay:
    """A day, or a part of one, as the source holds it, before it is chosen or checked."""

    name: str  # within the source, such as train/day_3.gz
    label: int | date  # what the name says
    files: list[SourceFile]
    part: tuple[int, ...] | None = None  # of day_3-00001-of-00004, 2026-12-01T09 and the like
    has_success_marker: bool = False
    is_test: bool = False
    unfinished: list[str] = field(default_factory=list)  # partial downloads
    is_listed: bool = True  # found in a folder, and not named by the user


@dataclass(frozen=True)
class SourceListing:
    """What a source holds. A day has several entries if it is in parts, or is there twice."""

    days: dict[int, list[ListedDay]]
    first_date: date | None = None
    is_cut: bool = False  # all days share their files, which are cut by position
    left_out: dict[str, str] = field(default_factory=dict)  # the reason, by name
    validation_days: frozenset[int] = frozenset()  # the test days, if the source has no others
    test_shift: int = 0  # by how many days the test days were moved, to make room for those

    @classmethod
    def cut_from(cls, whole: ListedDay) -> "SourceListing":
        return cls({number: [whole] for number in range(DAYS_IN_A_SINGLE_FILE)}, is_cut=True)

    def without_validation(self) -> "SourceListing":
        """For a line, which trains on every day that it is given, and for --validation-days 0."""
        days = {n: listed for n, listed in self.days.items() if n not in self.validation_days}
        dropped = (each.name for n in sorted(self.days.keys() - days) for each in self.days[n])
        left_out = self.left_out | dict.fromkeys(dropped, VALIDATION)
        if self.test_shift:
            return SourceListing(
                shift_test_days(days, -self.test_shift), self.first_date, left_out=left_out
            )
        return replace(self, days=days, left_out=left_out)

    def is_validation(self, number: int) -> bool:
        """Whether the day is of a validation split beside a test split."""
        return number in self.validation_days and not self.days[number][0].is_test

    def name_of(self, number: int) -> str:
        """What the day is called, or would be called if it were there."""
        if number in self.days:
            return self.days[number][0].name
        if self.first_date:
            return f"day={self.first_date + timedelta(number)} (day_{number})"
        return f"day_{number}"


def shift_test_days(days: dict[int, list[ListedDay]], shift: int) -> dict[int, list[ListedDay]]:
    return {number + shift * listed[0].is_test: listed for number, listed in days.items()}


def refuse_incomplete(listed: list[ListedDay]) -> None:
    if unfinished := [name for each in listed for name in each.unfinished]:
        raise Incomplete(
            f"{unfinished[0]} shows that a download has not finished. Let it finish, or download "
            "the file again."
        )
    _refuse_missing_parts([file for each in listed if each.is_listed for file in each.files])


def files_of(number: int, listed: list[ListedDay]) -> list[SourceFile]:
    """A day's files in order, unless it is incomplete, is there twice or has no bytes."""
    refuse_incomplete(listed)
    files = [
        file for each in sorted(listed, key=lambda each: each.part or ()) for file in each.files
    ]
    _refuse_twice(number, listed, files)
    if not files:
        raise BadInput(f"{listed[0].name} is empty: it holds no data file. Copy the day again.")
    # Spark writes an empty text file for a partition without rows, but never an empty archive.
    filled = [file for file in files if file.size != 0]
    for file in files:
        if file.size is None and "://" not in file.address:
            raise BadInput(f"{file.address} is a link to nothing. Restore the file it points to.")
        if file.size == 0 and (not filled or names.is_packed(file.name)):
            raise BadInput(f"{file.address} is empty (0 bytes). Download or copy it again.")
    return filled


def _refuse_twice(number: int, listed: list[ListedDay], files: list[SourceFile]) -> None:
    """Names cannot tell two versions of the same rows from different rows, so the user must."""

    def twice(found: list[str], otherwise: str) -> BadInput:
        return BadInput(
            f"Day {number} is at the source twice, as {' and '.join(found)}. If they hold "
            f"different rows, {otherwise}. If one is a copy or an older version of another, move "
            "it out of the source."
        )

    parts, entries = [each.part for each in listed], [each.name for each in listed]
    if len({(each.label, each.is_test) for each in listed}) > 1:
        raise twice(entries, "give each a day of its own, with the test days last")
    as_parts = "name them part-0, part-1 and so on, in one folder that is named for the day"
    if len(listed) > 1 and (None in parts or len(set(parts)) < len(parts)):
        raise twice(entries, as_parts)
    forms = defaultdict(list)
    for file in files:
        forms[names.without_form(file.address)].append(file.address)
    for addresses in forms.values():
        if len(addresses) > 1:
            raise twice(addresses, as_parts)


def _refuse_missing_parts(files: list[SourceFile]) -> None:
    """Only names such as 00001-of-00004 promise a number of parts. Spark's numbers have gaps."""
    series: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for file in files:
        if found := names.part_of_total(file.name):
            series[file.address.removesuffix(file.name) + found[0]].append(found[1:])
    for prefix, parts in series.items():
        totals = sorted({int(total) for _, total in parts})
        if len(totals) > 1:
            raise BadInput(
                f"{prefix}* mixes parts of {totals[0]} with parts of {totals[1]}, so two jobs "
                "wrote there. If one replaced the other, move the older parts out of the source. "
                "Otherwise give each job's parts a subfolder."
            )
        present, total = {int(number) for number, _ in parts}, totals[0]
        first = int(total in present and 0 not in present)
        absent = (number for number in range(first, first + total) if number not in present)
        if (number := next(absent, None)) is not None:
            digits, of = len(parts[0][0]), parts[0][1]
            raise Incomplete(
                f"{prefix}{number:0{digits}}-of-{of} is missing: {len(present):,} of {total:,} "
                "parts are there. Add what is missing."
            )
