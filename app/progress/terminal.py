"""The one line on a terminal in which rich draws the current progress bar."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import override

from rich.console import Console, RenderableType
from rich.live import Live
from rich.progress import BarColumn, Progress, Task, TextColumn, TimeElapsedColumn, TimeRemainingColumn

_LOG_PAUSE_SECONDS = 0.25


class ProgressDisplay(Live):
    """A live display of the innermost task that has run for `delay_seconds`.

    Rich can print other output above a bar only by replacing `sys.stdout` and `sys.stderr`. That misses the streams
    that log handlers already hold, and it would wrap results and send them to stderr. This display instead erases its
    line before other output, and writes nothing while it has no bar to show.
    """

    def __init__(self, console: Console, delay_seconds: float = 0.5) -> None:
        self.delay_seconds = delay_seconds
        description_column = TextColumn("{task.description}", markup=False)
        count_column = TextColumn("{task.percentage:3.0f}% {task.completed:,}/{task.total:,}", markup=False)
        # These two are disabled because this display draws them. The first also holds all tasks.
        self._progress = Progress(
            description_column,
            BarColumn(),
            count_column,
            TimeElapsedColumn(),
            TimeRemainingColumn(),
            console=console,
            disable=True,
        )
        self._timer = Progress(description_column, TimeElapsedColumn(), console=console, disable=True)
        self._drawn_task: Task | None = None
        self._paused_until = -math.inf
        self._filtered_handlers: list[logging.Handler] = []
        super().__init__(console=console, redirect_stdout=False, redirect_stderr=False)

    @contextmanager
    def open_task(self, description: str, total: int | None, *, is_visible: bool) -> Iterator[Callable[[int], None]]:
        """Add a task for the duration of the block, and yield the function that advances it.

        A task that is not `is_visible` hides all earlier tasks.
        """
        with self._lock:
            task_id = self._progress.add_task(description, total=total, visible=is_visible)
            if is_visible:
                self.start()
            self.refresh()
        try:
            yield partial(self._progress.advance, task_id)
        finally:
            with self._lock:
                self._progress.remove_task(task_id)
                if self._drawn_task and self._drawn_task.id == task_id:
                    self.refresh()
                if not self._progress.tasks:
                    self.stop()

    def hide_tasks(self) -> None:
        """Hide all open tasks for the rest of their lifetime."""
        with self._lock:
            for task_id in self._progress.task_ids:
                self._progress.update(task_id, visible=False)
            self.refresh()

    @override
    def start(self, refresh: bool = False) -> None:
        if self.is_started:
            return
        super().start(refresh)
        # Rich hides the cursor, which would stay hidden after a signal has terminated the process.
        self.console.show_cursor(True)
        # A logger's own filters would miss the records of its child loggers.
        self._filtered_handlers = [*logging.getLogger("remwatch").handlers, *logging.root.handlers]
        if logging.lastResort:
            self._filtered_handlers.append(logging.lastResort)
        for handler in self._filtered_handlers:
            handler.addFilter(self._pause_for_record)

    @override
    def stop(self) -> None:
        for handler in self._filtered_handlers:
            handler.removeFilter(self._pause_for_record)
        super().stop()

    @override
    def refresh(self) -> None:
        with self._lock:
            previous_task = self._drawn_task
            self._drawn_task = self._select_task()
            if self._drawn_task or previous_task:
                super().refresh()

    @override
    def get_renderable(self) -> RenderableType:
        if self._drawn_task is None:
            return self._timer.make_tasks_table([])
        layout = self._progress if self._drawn_task.total else self._timer
        return layout.make_tasks_table([self._drawn_task])

    def _select_task(self) -> Task | None:
        if time.monotonic() < self._paused_until:
            return None
        for task in reversed(self._progress.tasks):
            if not task.visible:
                return None
            if (task.elapsed or 0) >= self.delay_seconds:
                return task
        return None

    def _pause_for_record(self, _record: logging.LogRecord) -> bool:
        """Erase the bar, and keep it hidden while a handler writes its log record."""
        self._paused_until = time.monotonic() + _LOG_PAUSE_SECONDS
        self.refresh()
        return True


display = ProgressDisplay(Console(stderr=True))
