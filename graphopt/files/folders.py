"""Write a SavedModel's folder: the model file, and the variables and assets that go with it."""

import os
from collections.abc import Iterable
from pathlib import Path

from graphopt.errors import some_names
from graphopt.files import atomic, parts
from graphopt.files.container import MetaGraph
from graphopt.files.forms import MODEL_FILES, model_file
from graphopt.files.overwriting import FolderPlan
from graphopt.files.parts import FINGERPRINT, PARTS, real
from graphopt.ir.stored import blocks_of

_FINGERPRINT_NOTE = f"{FINGERPRINT} identified the original, so it is left out. Loading does not need it."


def write_saved_model(
    file: Path, content: Iterable[bytes | memoryview], container: MetaGraph | None, plan: FolderPlan
) -> tuple[int, list[str]]:
    """Make the folder of `file` a SavedModel, as planned. Returns the size of `file`, and notes."""
    folder, source = file.parent, parts.source_folder(container)
    with atomic.explained(folder):
        notes = [*_left_behind(source, folder), *_fate_of_previous(folder, plan)]
        if any(each and os.path.lexists(each / FINGERPRINT) for each in (source, folder)):
            notes.insert(0, _FINGERPRINT_NOTE)
        if plan.copies or not folder.exists():
            size, last_notes = _write_whole_folder(file, content, plan)
        else:
            size, last_notes = _write_model_file(file, content)
    return size, notes + last_notes


def _write_whole_folder(
    file: Path, content: Iterable[bytes | memoryview], plan: FolderPlan
) -> tuple[int, list[str]]:
    with atomic.replacing_folder(file.parent) as staged:
        # The model files come last, so that what a kill leaves behind cannot pass for a model.
        text_model = Path(MODEL_FILES[1])
        for place in plan.kept:
            if place != text_model:
                atomic.preserve(file.parent / place, staged / place)
        for place, original in plan.copies.items():
            if isinstance(original, list):
                (staged / place).parent.mkdir(exist_ok=True)
                atomic.write_file(staged / place, blocks_of(original), shown_as=file.parent / place)
            else:
                atomic.copy(original, staged / place)
        size = atomic.write_file(staged / file.name, content, shown_as=file)
        if text_model in plan.kept:
            atomic.preserve(file.parent / text_model, staged / text_model)
    if staged.exists():
        return size, [f"The model that was there could not be removed whole. Delete {staged}."]
    return size, []


def _write_model_file(file: Path, content: Iterable[bytes | memoryview]) -> tuple[int, list[str]]:
    size, notes = atomic.write_file(file, content), []
    try:
        file.with_name(FINGERPRINT).unlink(missing_ok=True)
    except OSError as error:  # the model is written by now, so this is no failure to write
        notes.append(f"The old {FINGERPRINT} could not be removed: {error.strerror}. Delete it.")
    if model_file(file.parent) != file:
        notes.append(f"TensorFlow loads {MODEL_FILES[0]} in preference to {file.name}.")
    return size, notes


def _left_behind(source: Path | None, folder: Path) -> list[str]:
    if source is None or real(source) == real(folder):
        return []
    others = [
        name
        for name in sorted(os.listdir(source))
        if name not in PARTS and not real(folder).is_relative_to(real(source) / name)
    ]
    return [f"Not part of a SavedModel, so not copied: {some_names(others)}."] if others else []


def _fate_of_previous(folder: Path, plan: FolderPlan) -> list[str]:
    """Say what became of the model that was in the folder."""
    kept = [
        each for each in plan.kept if each.parts[0] in PARTS and not atomic.is_plain_folder(folder / each)
    ]
    notes = []
    if plan.replaced:
        notes.append(f"Replaced in the model that was there: {_by_part(plan.replaced)}.")
    if kept:
        notes.append(
            f"Kept from the model that was there, since the input has no such file: {_by_part(kept)}. "
            "Delete what does not belong with the new graph."
        )
    return notes


def _by_part(places: list[Path]) -> str:
    """Such as `assets/words.txt, 2 files in variables/`."""
    groups: dict[str, list[Path]] = {}
    for place in sorted(places):
        groups.setdefault(place.parts[0], []).append(place)
    return ", ".join(
        f"{len(group)} files in {part}/" if group[1:] else group[0].as_posix()
        for part, group in groups.items()
    )
