"""Write a SavedModel's folder: the model file, and the variables and assets that go with it."""

import glob
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from graphopt.errors import some_names
from graphopt.files import atomic
from graphopt.files.container import MetaGraph
from graphopt.files.errors import WriteError
from graphopt.files.forms import MODEL_FILES, model_file

_FINGERPRINT = "fingerprint.pb"
_COMPANIONS = ("assets", "assets.extra", "debug", "keras_metadata.pb", "tfhub_module.pb", "variables")
_PARTS = frozenset({*MODEL_FILES, *_COMPANIONS, _FINGERPRINT})
_FINGERPRINT_NOTE = f"{_FINGERPRINT} identified the original, so it is left out. Loading does not need it."


def _source_folder(container: MetaGraph | None) -> Path | None:
    """The SavedModel folder that a graph came from."""
    if container and container.siblings and container.path and container.path.name in MODEL_FILES:
        return container.path.parent
    return None


def companions(container: MetaGraph | None) -> dict[str, Path]:
    """What goes with a graph, by its place in a SavedModel: for a .meta file, its checkpoint."""
    if folder := _source_folder(container):
        return {name: folder / name for name in _COMPANIONS if os.path.lexists(folder / name)}
    if container and container.path and container.path.suffix == ".meta":
        prefix, index = container.path.with_suffix(""), container.path.with_suffix(".index")
        if index.is_file():
            shards = sorted(prefix.parent.glob(f"{glob.escape(prefix.name)}.data-*-of-*"))
            return {f"variables/variables{file.suffix}": file for file in (index, *shards)}
    return {}


def write_saved_model(
    file: Path, content: Iterable[bytes], container: MetaGraph | None, *, named_folder: bool
) -> tuple[int, list[str]]:
    """Make the folder of `file` a SavedModel. Returns the size of `file`, and notes.

    Naming the file itself may add it to any folder. Naming a folder that is in other use is a slip.
    """
    folder, source = file.parent, _source_folder(container)
    with atomic.explained(folder):
        if source and source.resolve() == folder.resolve():
            return _write_in_place(file, content)
        copies, present = companions(container), _entries(folder)
        notes = _left_behind(source, folder) if source else []
        is_lone_file = folder.is_dir() and not copies and _PARTS.intersection(present) <= {file.name}
        if is_lone_file and (not named_folder or not present or file.name in present):
            return atomic.write_file(file, content), notes
        _check_replaceable(folder, present, copies.values())
        with atomic.replacing_folder(folder) as staged:
            for name in present:
                if name not in _PARTS:
                    atomic.preserve(folder / name, staged / name)
            for name, original in copies.items():
                atomic.copy(original, staged / name)
            # Last, so that what a kill leaves behind cannot pass for a model.
            return atomic.write_file(staged / file.name, content, shown_as=file), notes


def _write_in_place(file: Path, content: Iterable[bytes]) -> tuple[int, list[str]]:
    size, notes = atomic.write_file(file, content), []
    with suppress(FileNotFoundError):
        file.with_name(_FINGERPRINT).unlink()
        notes.append(_FINGERPRINT_NOTE)
    if model_file(file.parent) != file:
        notes.append(f"TensorFlow loads {MODEL_FILES[0]} in preference to {file.name}.")
    return size, notes


def _entries(folder: Path) -> list[str]:
    return sorted(os.listdir(folder)) if folder.exists() else []


def _left_behind(source: Path, folder: Path) -> list[str]:
    entries = _entries(source)
    notes = [_FINGERPRINT_NOTE] if _FINGERPRINT in entries else []
    others = [
        n for n in entries if n not in _PARTS and not folder.resolve().is_relative_to(source.resolve() / n)
    ]
    if others:
        notes.append(f"Not part of a SavedModel, so not copied: {some_names(others)}.")
    return notes


def _check_replaceable(folder: Path, present: list[str], originals: Iterable[Path]) -> None:
    real = folder.resolve()
    if present and model_file(folder) is None:
        raise WriteError(folder, "is a folder that holds other files and no SavedModel; name a new folder")
    if Path.cwd().is_relative_to(real):
        raise WriteError(folder, "cannot be replaced while it holds the current folder; name a new folder")
    for original in originals:
        if real.is_relative_to(original.resolve()):
            raise WriteError(folder, f"is inside {original}, which has to be copied; name another folder")
        if any(original.resolve().is_relative_to(real / part) for part in _PARTS):
            raise WriteError(folder, f"holds what {original} is or links to; name a new folder")
