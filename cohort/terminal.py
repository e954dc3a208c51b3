"""What the commands that read a cohort show while they work."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.markup import escape
from rich.progress import MofNCompleteColumn, Progress

from cohort.cohort import Cohort

_LISTED = 6

errors = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


@contextmanager
def progress(doing: str, total: int) -> Iterator[Callable[[int], None]]:
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=errors, transient=True, disable=not errors.is_terminal) as bar:
        task = bar.add_task(doing, total=total)
        yield lambda count: bar.advance(task, count)


@contextmanager
def progress_by_share(doing: str) -> Iterator[Callable[[int, int], None]]:
    """For work whose total may grow. Give it how much is done, and of how much."""
    with Progress(console=errors, transient=True, disable=not errors.is_terminal) as bar:
        task = bar.add_task(escape(doing), total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def tell_what_was_left_out(cohort: Cohort) -> None:
    # A file counts as one, however much is in it.
    listed = [e for n, e in enumerate(cohort.left_out) if n < _LISTED or e.what == "files"]
    for entry in listed:
        place = f" (first: {entry.first})" if entry.first else ""
        errors.print(f"Left out {entry.amount}: {entry.reason}{place}.")
    if len(cohort.left_out) > len(listed):
        errors.print(f"Left out more, for {len(cohort.left_out) - len(listed)} rarer reasons.")
    for note in cohort.notes:
        errors.print(note)
