"""Tells which files of a folder make up which day, and which are left out."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from datetime import date
from functools import cache
from itertools import chain

from criteo_airflow.errors import BadInput
from criteo_airflow.manifests.plan import SourceFile
from criteo_airflow.sources import names
from criteo_airflow.sources.days import ListedDay, SourceListing, shift_test_days

CRITEO_FIRST_DATE = date(2015, 2, 15)
CRITEO_DAYS = 24
ROOTS = ("", "data/", "criteo_raw/")

# A folder's entries by name: a file, or None for a folder. "" is the source itself.
Entries = dict[str, SourceFile | None]
ListFolder = Callable[[str], Entries]


def by_folder(files: Mapping[str, SourceFile]) -> dict[str, Entries]:
    """Each folder's entries, from files by their paths. A folder's placeholder is no entry."""
    folders: dict[str, Entries] = defaultdict(dict)
    for path, file in files.items():
        *parents, name = path.split("/")
        folder = ""
        for parent in parents:
            folders[folder][parent] = None
            folder += f"{parent}/"
        folders[folder] |= {name: file} if name else {}
    return folders


def find_days(
    list_folder: ListFolder,
    first_date: date | None = None,
    lacks_labels: Callable[[SourceFile], bool] = lambda file: False,
    takes_any_names: bool = False,
    only: Collection[int] | None = None,
    list_ahead: Callable[[list[str]], None] = lambda folders: None,
) -> SourceListing:
    """Looks only into folders that a known layout names, so a store may lie beside the days.

    With `takes_any_names`, files in no known layout are one table. That is safe where a schema
    names the columns, as any other kind of file is then refused. With `only`, the folders of other
    days are taken for empty. Otherwise `list_ahead` is told of them all before they are listed.
    """
    search = _Search(list_folder, first_date, lacks_labels, only, list_ahead)
    layouts = chain(search.layouts(), search.any_table() if takes_any_names else ())
    listing = next(layouts, SourceListing({}))
    return replace(listing, left_out=dict(search.left_out("")))


class _Search:
    def __init__(
        self,
        list_folder: ListFolder,
        first_date: date | None,
        lacks_labels: Callable[[SourceFile], bool],
        only: Collection[int] | None,
        list_ahead: Callable[[list[str]], None],
    ) -> None:
        self._list = cache(list_folder)
        self._first_date, self._lacks_labels = first_date, lacks_labels
        self._only, self._list_ahead = only, list_ahead
        self._taken: set[str] = set()  # the files that belong to a day
        self._entered: set[str] = {""}  # the folders that hold one of those
        self._reasons: dict[str, str] = {}

    def layouts(self) -> Iterator[SourceListing]:
        """The likeliest first. Only the first may be taken, as finding one marks its files."""
        for root in ROOTS:
            if entries := self._named_days(root):
                yield _numbered(entries, self._first_date)
            if train := self._split_folder(root, "train"):
                yield self._with_test(root, train) or _numbered(train, self._first_date)
        for root in ROOTS:
            if train := self._split_files(root, "train"):
                yield self._with_test(root, train) or SourceListing.cut_from(train[0])
        for root in ROOTS:
            if parts := [name for name in self._files(root) if names.is_job_output(name)]:
                yield SourceListing.cut_from(self._day(root, 0, root, parts))

    def any_table(self) -> Iterator[SourceListing]:
        """Partitions such as year=2026/, or else the folder's own files. Never a split."""
        for root in ROOTS:
            files = [name for name, final in self._files(root).items() if not names.split_in(final)]
            folders = (name for name in self._names(root) if not self._list(root)[name])
            partitions = [name for name in folders if "=" in name]
            if parts := partitions or files:
                yield SourceListing.cut_from(self._day(root, 0, root, parts))

    def left_out(self, folder: str) -> Iterator[tuple[str, str]]:
        entries = self._list(folder)
        for name in names.in_natural_order(filter(names.may_hold_rows, entries)):
            file = entries[name]
            path = folder + name + ("" if file else "/")
            if path in self._reasons:
                yield path, self._reasons[path]
            elif path in self._entered:
                yield from self.left_out(path)
            elif path not in self._taken and not (file and file.size == 0):
                is_partial = names.finished_name(name)
                yield path, "a partial download" if is_partial else "not part of any day or split"

    def _names(self, folder: str) -> list[str]:
        """The readable entries, and the partial downloads whose finished file is absent."""
        entries = self._list(folder)
        readable = [name for name in entries if names.is_readable(name)]
        others = (name for name in readable if not names.is_json(name))
        if any(entries[name] or names.is_named_as_rows(name) for name in others):
            readable = [name for name in readable if not names.is_json(name)]
        # Firefox keeps an empty file under the final name, and aria2 the partial one.
        finished = {
            names.without_form(name)
            for name in readable
            if not ((file := entries[name]) and file.size == 0) and f"{name}.aria2" not in entries
        }
        awaited = [
            name
            for name in entries
            if (final := names.finished_name(name)) and names.without_form(final) not in finished
        ]
        return names.in_natural_order(readable + awaited)

    def _files(self, folder: str) -> dict[str, str]:
        """Each file's name, with the name that it has once it is finished."""
        files = (name for name in self._names(folder) if self._list(folder)[name])
        return {name: names.finished_name(name) or name for name in files}

    def _day(self, name: str, label: int | date, folder: str, entries: list[str]) -> ListedDay:
        """A day of these entries of a folder, and of all that lies below them."""
        day = ListedDay(name, label, [])
        for entry in entries:
            path = folder + entry
            if names.finished_name(entry):
                day.unfinished.append(path)
            elif file := self._list(folder)[entry]:
                day.files.append(file)
            else:
                below = self._day(name, label, f"{path}/", self._names(f"{path}/"))
                day.files.extend(below.files)
                day.unfinished.extend(below.unfinished)
                self._entered.add(f"{path}/")
            self._taken.add(path)
            self._entered.update(path[: n + 1] for n, each in enumerate(path) if each == "/")
        return day

    def _named_days(self, folder: str, *, may_be_renumbered: bool = False) -> list[ListedDay]:
        named = []
        for name in self._names(folder):
            final = names.finished_name(name)
            if found := names.day_in(final or name):
                is_folder = not (final or self._list(folder)[name])
                named.append((name, folder + name + "/" * is_folder, *found))
        if self._only is None:
            self._list_ahead([path for _, path, *_ in named if path.endswith("/")])
        entries = []
        for name, path, label, rest in named:
            if path.endswith("/") and not (may_be_renumbered or self._is_wanted(label)):
                self._taken.add(path)
                entries.append(ListedDay(path, label, []))
                continue
            is_marked = path.endswith("/") and "_SUCCESS" in self._list(path)
            day = self._day(path, label, folder, [name])
            entries.append(replace(day, part=names.part_in(rest), has_success_marker=is_marked))
        return entries

    def _is_wanted(self, label: int | date) -> bool:
        if self._only is None or self._first_date is None:
            return True
        return (label if isinstance(label, int) else (label - self._first_date).days) in self._only

    def _split_folder(self, root: str, split: str) -> list[ListedDay]:
        """The days of train/ or test/. If no name there says which day, all its files are one."""
        for name in sorted(self._names(root), key=lambda name: name != split):
            if not self._list(root)[name] and name.isalpha() and names.split_in(name) == split:
                folder = f"{root}{name}/"
                if entries := self._named_days(folder, may_be_renumbered=split != "train"):
                    return entries
                day = self._day(folder, 0, root, [name])
                if day.files or day.unfinished:
                    return [day]
        return []

    def _split_files(self, root: str, split: str) -> list[ListedDay]:
        own = [name for name, final in self._files(root).items() if names.split_in(final) == split]
        return [self._day(root + own[0], 0, root, own)] if own else []

    def _with_test(self, root: str, train: list[ListedDay]) -> SourceListing | None:
        """The validation split is never trained on. It stands in for a missing test split."""
        test, valid = (
            self._split_folder(root, split) or self._split_files(root, split)
            for split in ("test", "valid")
        )
        if len(test) == 1 and test[0].files and self._lacks_labels(test[0].files[0]):
            self._leave_out(root, "test", "it has no labels")
            test = []
        if not (test or valid):
            return None
        listing = _joined(train, test or valid, self._first_date)
        if not test:
            numbers = (n for n, entries in listing.days.items() if entries[0].is_test)
            return replace(listing, validation_days=frozenset(numbers))
        if valid and (whole := _with_validation(listing, valid)):
            return whole
        self._leave_out(root, "valid", "its days do not lie between the training and test days")
        return listing

    def _leave_out(self, root: str, split: str, reason: str) -> None:
        for name, file in self._list(root).items():
            if names.split_in(names.finished_name(name) or name) == split:
                self._reasons[root + name + ("" if file else "/")] = reason


def _joined(
    train: list[ListedDay], test: list[ListedDay], first_date: date | None
) -> SourceListing:
    """Test days follow the training days, even where test/ counts from 0 again."""
    test = [replace(each, is_test=True) for each in test]
    last = max(_numbered(train, first_date).days)
    if all(isinstance(each.label, int) for each in test):
        held_out = _numbered(test, None).days
        if held_out and min(held_out) == 0:
            trained = _numbered(train, first_date)
            moved = {last + 1 + number: entries for number, entries in held_out.items()}
            return replace(trained, days=trained.days | moved)
    listing = _numbered(train + test, first_date)
    final = max(
        n for n, entries in listing.days.items() if any(not each.is_test for each in entries)
    )
    for number, entries in listing.days.items():
        if number < final and all(each.is_test for each in entries):
            raise BadInput(
                f"{entries[0].name} comes before {listing.name_of(final)}, but the test days "
                "must be the last ones. Give it a later number or date."
            )
    return listing


def _with_validation(listing: SourceListing, valid: list[ListedDay]) -> SourceListing | None:
    """Puts its days after the training days. Test days that count from 0 again make room."""
    last = max(n for n, entries in listing.days.items() if not entries[0].is_test)
    first_test = min((n for n in listing.days if n > last), default=last)
    own = _numbered(valid, listing.first_date).days
    if any(each.label == 0 for each in valid):
        own = {last + 1 + number: entries for number, entries in own.items()}
    if not own or min(own) <= last:
        return None
    shift = max(own) - last if listing.days[first_test][0].label == 0 else 0
    if max(own) >= first_test + shift:
        return None
    days = dict(sorted((shift_test_days(listing.days, shift) | own).items()))
    return replace(listing, days=days, validation_days=frozenset(own), test_shift=shift)


def _numbered(entries: list[ListedDay], first_date: date | None) -> SourceListing:
    dates = [each.label for each in entries if isinstance(each.label, date)]
    if dates and first_date is None:
        is_criteos = 0 <= (min(dates) - CRITEO_FIRST_DATE).days < CRITEO_DAYS
        first_date = CRITEO_FIRST_DATE if is_criteos else min(dates)
    days = defaultdict(list)
    for each in entries:
        if isinstance(each.label, int):
            days[each.label].append(each)
        elif first_date and each.label >= first_date:
            days[(each.label - first_date).days].append(each)
    return SourceListing(dict(sorted(days.items())), first_date if dates else None)
