"""Progress bars on stderr. They appear only on a terminal, and only for slow work."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from remwatch.progress.terminal import ProgressDisplay


@contextmanager
def show_progress(description: str, total: int | None = None) -> Iterator[Callable[[int], object]]:
    """Show `description` with a bar of `total` steps, or with the elapsed time if there is no `total`.

    Yield a function that advances the bar by a number of steps. Of nested blocks, the innermost slow one is shown.
    """
    with _open_task(description, total, is_visible=True) as advance:
        yield advance


def track_progress[Item](items: Iterable[Item], description: str, total: int | None = None) -> Iterator[Item]:
    """Yield `items`, and advance a bar of `total` steps after each."""
    with show_progress(description, total) as advance:
        for item in items:
            yield item
            advance(1)


@contextmanager
def hide_progress() -> Iterator[None]:
    """Hide the bars that are open, so that the block can print whole lines. The block may show bars of its own."""
    with _open_task("", None, is_visible=False):
        yield


def clear_progress() -> None:
    """Hide all open bars for good. After an exception, a suspended generator may still have one."""
    if _is_terminal():
        _get_display().hide_tasks()


@contextmanager
def _open_task(description: str, total: int | None, *, is_visible: bool) -> Iterator[Callable[[int], object]]:
    if not _is_terminal():
        yield lambda _step_count: None
        return
    with _get_display().open_task(description, total, is_visible=is_visible) as advance:
        yield advance


def _is_terminal() -> bool:
    return sys.stderr is not None and sys.stderr.isatty()


def _get_display() -> ProgressDisplay:
    from remwatch.progress.terminal import display  # Deferred, so that rich is imported only on a terminal.

    return display
