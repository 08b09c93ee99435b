"""Checking many paths, in parallel, with results in a stable order."""

from __future__ import annotations

import gc
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from graphopt.files.forms import model_file
from graphopt.linting.checking import check_file
from graphopt.linting.config import ConfigFinder
from graphopt.linting.discovery import candidate_files
from graphopt.linting.results import FileResult
from graphopt.linting.settings import Layer, Settings
from graphopt.progress import counted

_WORTH_A_POOL = 1 << 20  # bytes in all; less is checked sooner than processes start
_MAX_WORKERS_ON_WINDOWS = 61  # a pool refuses more


class _Task(NamedTuple):
    path: str
    settings: Settings
    must_be_graph: bool


def check_paths(
    paths: Sequence[str],
    command_line: Layer,
    configs: ConfigFinder,
    *,
    adjust: Callable[[Settings], Settings] = lambda settings: settings,
    jobs: int | None = None,
    only_graphs: bool = False,
) -> list[FileResult]:
    """The results for files, SavedModels and folders, in the order given. A file is checked once.

    With `only_graphs`, a named file is treated as if a search had found it.
    """
    found = {path: list(_files_at(path, configs, only_graphs)) for path in paths}
    tasks: dict[str, _Task] = {}
    for path, files in found.items():
        for file in files:
            if isinstance(file, str):
                is_named = not only_graphs and (file == path or model_file(Path(file).parent) == Path(file))
                if (key := os.path.abspath(file)) not in tasks or (is_named and not tasks[key].must_be_graph):
                    settings = adjust(configs.for_file(file).settings(file, command_line))
                    tasks[key] = _Task(file, settings, is_named)
    outcomes = dict(zip(tasks, _run_all(list(tasks.values()), jobs), strict=True))
    results: list[FileResult] = []
    unreported = dict(outcomes)
    for path, files in found.items():
        for file in files:
            results += unreported.pop(os.path.abspath(file), []) if isinstance(file, str) else [file]
        if not only_graphs and not any(not isinstance(f, str) or outcomes[os.path.abspath(f)] for f in files):
            results.append(FileResult(path, error="holds no TensorFlow graph, MetaGraph or SavedModel"))
    return results


def _files_at(path: str, configs: ConfigFinder, only_graphs: bool) -> Iterator[str | FileResult]:
    """The files to check for one argument, and a result for each folder that cannot be listed."""
    is_searched = os.path.isdir(path) and not model_file(Path(path))
    for file in candidate_files(path) if os.path.isdir(path) else [path]:
        if isinstance(file, OSError):
            yield FileResult(file.filename, error=f"cannot be read: {file.strerror}")
        elif not (is_searched or only_graphs) or not configs.for_file(file).excludes(file):
            yield file


def _run_all(tasks: list[_Task], jobs: int | None) -> list[list[FileResult]]:
    if len(tasks) == 1:
        return [_check(tasks[0])]
    if jobs is None:
        size = sum(os.path.getsize(task.path) for task in tasks if os.path.isfile(task.path))
        jobs = _usable_cores() if size > _WORTH_A_POOL else 1
    workers = _worker_count(jobs, len(tasks))
    if workers <= 1:
        return [_run(task) for task in tasks]
    from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
    from multiprocessing import active_children

    pool = ProcessPoolExecutor(workers, initializer=_start_worker)
    outcomes = []
    try:
        for task, future in counted([(task, pool.submit(_run, task)) for task in tasks], "files"):
            try:
                outcomes.append(future.result())
            except BrokenExecutor:
                cause = "was not checked because a worker was killed, perhaps for memory; try --jobs 1"
                outcomes.append([FileResult(task.path, error=cause)])
    except BaseException:
        for worker in active_children():  # or shutting down would wait for their files
            worker.kill()
        raise
    finally:
        pool.shutdown(cancel_futures=True)
    return outcomes


def _worker_count(jobs: int, files: int) -> int:
    return min(jobs, files, _MAX_WORKERS_ON_WINDOWS if sys.platform == "win32" else jobs)


def _start_worker() -> None:
    """A worker ends without a traceback on a signal, and does not outlive a parent that was killed."""
    from multiprocessing import parent_process

    def follow_parent() -> None:
        if parent := parent_process():
            parent.join()
            os._exit(1)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
    threading.Thread(target=follow_parent, daemon=True).start()


def _run(task: _Task) -> list[FileResult]:
    if not gc.isenabled():
        gc.collect(0)  # the previous file's graph: it and its functions refer to each other
    return _check(task)


def _check(task: _Task) -> list[FileResult]:
    try:
        return check_file(task.path, task.settings, must_be_graph=task.must_be_graph)
    except MemoryError:
        return [FileResult(task.path, error="does not fit in memory")]


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
