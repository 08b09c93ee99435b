"""What a write may replace or remove. Every write asks here first, and is refused with a WriteError.

A single file replaces only the file of that name, and never a part of a model or a file that is in use.
A SavedModel written over another replaces only the files of which it has a new version.
"""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from graphopt.files import atomic, parts
from graphopt.files.container import MetaGraph
from graphopt.files.errors import WriteError
from graphopt.files.forms import GRAPH_SUFFIXES, MODEL_FILES, model_file
from graphopt.files.parts import real
from graphopt.ir.stored import Piece


class FolderPlan(NamedTuple):
    """How a folder becomes a SavedModel. Paths are relative to the folder, with parents listed first."""

    copies: Mapping[Path, Path | list[Piece]]
    """The input's files and folders, each with its original or its content. There may be none."""
    replaced: list[Path]
    """Files and links that give way to the input's."""
    kept: list[Path]
    """All else that is there but the fingerprint, which would identify the wrong model."""


def check_side_file(path: Path, in_use: Iterable[Path]) -> None:
    """May a report, a picture or the like go to `path`? `in_use` is all else that is read or written."""
    if atomic.is_stream(path):
        return
    _check_unclaimed(path, in_use)
    # If the report's name is forgotten, `--report *.pb` would write over the first model.
    names = (path.name.lower(), real(path).name.lower())
    if os.path.isfile(path) and any(name.endswith(GRAPH_SUFFIXES) for name in names):
        raise WriteError(path, "would overwrite a file that is named like a graph; choose another name")
    if os.path.isfile(path) and "pyproject.toml" in names:
        raise WriteError(path, "would overwrite a project's settings; choose another name")
    if not os.path.isdir(path.parent):
        raise WriteError(path, f"cannot be written: there is no folder {str(path.parent)!r}")
    atomic.check_writable(path)


def check_graph_file(path: Path, source: Path | None) -> None:
    """May a graph that was read from `source` go to the single file `path`? It may replace `source`."""
    if atomic.is_stream(path):
        return
    if source is None or real(path) != real(source):
        # A hard link to the source is replaced by a new file, which leaves the source as it is.
        _check_unclaimed(path, [] if source is None or _is_same_file(path, source) else [source])
    atomic.check_writable(path)


def check_unused(path: Path, in_use: Iterable[Path]) -> None:
    """Refuse to write to a file that is in use, or into the parts of a model that is."""
    target = real(path)
    for used in in_use:
        taken = parts.occupied(used)
        if real(used) == target or _is_same_file(path, used) or real(used).is_relative_to(target):
            raise WriteError(path, f"would overwrite {used}, which is in use; choose another name")
        if taken.intersection((target, *target.parents)) or any(_is_same_file(path, each) for each in taken):
            raise WriteError(path, f"would overwrite a part of {used}, which is in use; choose another name")


def plan_folder(
    file: Path, source: Path | None, container: MetaGraph | None, *, named_folder: bool
) -> FolderPlan:
    """Plan the writing of a SavedModel whose model file is `file`, for a graph read from `source`.

    A user who names the file may put it in any folder. Naming a folder of other files is taken for a mistake.
    """
    folder, home = file.parent, parts.source_folder(container)
    with atomic.explained(folder):
        atomic.check_no_loop(folder)
        made = container.frozen_files if container else None
        if home and _is_same_file(home, folder):
            if made is not None and (
                made or any(map(parts.is_checkpoint_file, folder.glob("*variables*/*")))
            ):
                raise WriteError(
                    folder, "is the input, whose checkpoint no frozen model can load again; name a new folder"
                )
            atomic.check_writable(file)
            return FolderPlan({}, [], [])
        companions = parts.companions(container)
        _check_outside(folder, companions.values())
        copies: dict[Path, Path | list[Piece]] = {**_with_contents(folder, companions)}
        copies.update((Path(place), content) for place, content in (made or {}).items())
        if not os.path.exists(folder):
            return FolderPlan(copies, [], [])
        _check_holds_no_other(file, must_be_model=named_folder or bool(copies))
        present = _contents(folder, everything=bool(copies))
        plan = _divide(file, present, copies)
        if plan.copies:
            _check_swappable(folder, plan, source)
        else:
            if os.path.islink(file):  # it is written through, so it must not lead into another model
                _check_unclaimed(real(file), [source] if source else [])
            atomic.check_writable(file)
        return plan


def _check_unclaimed(path: Path, in_use: Iterable[Path]) -> None:
    check_unused(path, in_use)
    for spelling in (Path(os.path.abspath(path)), real(path)):
        if model := parts.owning_model(spelling):
            raise WriteError(path, f"would overwrite a part of the SavedModel {model}; choose another name")
        if parts.is_checkpoint_file(spelling):
            raise WriteError(path, "would overwrite a part of a checkpoint; choose another name")


def _is_same_file(first: Path, second: Path) -> bool:
    """Two different paths can be one file, where case is ignored or a folder is mounted twice."""
    try:
        return os.path.samefile(first, second)
    except OSError:
        return False


def _check_outside(folder: Path, originals: Iterable[Path]) -> None:
    for original in originals:
        if real(folder).is_relative_to(real(original)):
            raise WriteError(folder, f"is inside {original}, which has to be copied; name another folder")


def _check_holds_no_other(file: Path, *, must_be_model: bool) -> None:
    folder, model = file.parent, model_file(file.parent)
    if must_be_model and model is None and os.listdir(folder):
        raise WriteError(folder, "is a folder that holds other files and no SavedModel; name a new folder")
    if model and MODEL_FILES.index(model.name) < MODEL_FILES.index(file.name):
        raise WriteError(file, f"would be hidden by {model}, which TensorFlow prefers; name a new folder")


def _with_contents(folder: Path, companions: Mapping[str, Path]) -> dict[Path, Path]:
    """Everything to copy into `folder`. Links are followed, so that the copy stands on its own."""
    pending = [(Path(name), original, frozenset[Path]()) for name, original in companions.items()]
    for place, original, above in pending:
        if original.is_dir():
            if real(original) in above:
                raise WriteError(folder, f"cannot take a copy of {original}, a link to a folder above it")
            inside = above | {real(original)}
            pending += [(place / child.name, child, inside) for child in sorted(original.iterdir())]
    return {place: original for place, original, _ in pending}


def _contents(folder: Path, *, everything: bool) -> list[Path]:
    """What is in a folder, or just in its model's parts. Links are not followed."""
    found = [Path(name) for name in sorted(os.listdir(folder)) if everything or name in parts.PARTS]
    for place in found:
        if atomic.is_plain_folder(folder / place) and (everything or os.access(folder / place, os.R_OK)):
            found += [place / name for name in sorted(os.listdir(folder / place))]
    return found


def _divide(file: Path, present: list[Path], copies: dict[Path, Path | list[Piece]]) -> FolderPlan:
    """Sort what is present into replaced and kept, file by file."""
    files = {
        Path(file.name),
        *(place for place, each in copies.items() if isinstance(each, list) or not each.is_dir()),
    }
    folders = {parent for place in files for parent in place.parents}
    replaced, kept = [], []
    for place in present:
        if atomic.is_plain_folder(file.parent / place):
            if place in files:
                raise WriteError(file.parent / place, "is a folder, where the input has a file; move it away")
            kept.append(place)
        elif place in files or place in folders:
            replaced.append(place)
        elif parts.CHECKPOINT_INDEX in files and parts.is_shard_of_variables(place):
            replaced.append(place)  # a checkpoint is replaced whole, however many shards it had
        elif place != Path(parts.FINGERPRINT):
            kept.append(place)
    # Only the input's empty folders can still clash with a kept file, and they must not replace it.
    staying = {place for place in kept if not atomic.is_plain_folder(file.parent / place)}
    wanted = {place: each for place, each in copies.items() if staying.isdisjoint((place, *place.parents))}
    return FolderPlan(wanted, replaced, kept)


def _check_swappable(folder: Path, plan: FolderPlan, source: Path | None) -> None:
    """Refuse an old folder that could not be removed completely once the new one takes its place."""
    if Path.cwd().is_relative_to(real(folder)):
        raise WriteError(folder, "cannot be replaced while it holds the current folder; name a new folder")
    taken = parts.occupied(source) if source else set()
    for place in plan.replaced:
        if real(folder) / place in taken:
            raise WriteError(folder, f"holds {place}, which the input is or links to; name a new folder")
    for place in (Path(), *plan.kept):
        if atomic.is_plain_folder(inner := real(folder) / place):
            if place.parts and os.path.ismount(inner):
                raise WriteError(
                    folder, f"cannot be replaced while {place} is mounted in it; name a new folder"
                )
            with atomic.explained(folder / place):
                atomic.try_writing_in(inner)
