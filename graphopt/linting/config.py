"""`[tool.graphopt]` in pyproject.toml."""

import os
import tomllib
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from graphopt.errors import FileError, InvalidArgumentError, did_you_mean
from graphopt.linting.catalog import DEFAULT_CODES, TARGET_CODES, matching_codes
from graphopt.linting.opt_in import UNSUPPORTED_OP
from graphopt.linting.settings import Layer, Settings, read_op_list, read_settings_text
from graphopt.targets.catalog import find_target

_LAYER_KEYS = (
    "select", "extend-select", "ignore", "strict", "inputs", "outputs", "signature", "set", "tags",
    "allow-ops", "runtime-ops", "input-shape", "target",
)  # fmt: skip
_TOP_KEYS = (*_LAYER_KEYS, "exclude", "per-path")


@dataclass(frozen=True)
class Config:
    """One configuration file. Its patterns are relative to `root`."""

    root: Path = Path()
    base: Layer = Layer()  # noqa: RUF009 - frozen
    per_path: tuple[tuple[str, Layer], ...] = ()
    exclude: tuple[str, ...] = ()

    def excludes(self, path: str) -> bool:
        """Whether a search should pass over this file."""
        return any(self._matches(pattern, path) for pattern in self.exclude)

    def settings(self, path: str, command_line: Layer) -> Settings:
        """Options override per-path tables, which override the rest. Per-path ignores always hold."""
        specific = [layer for pattern, layer in self.per_path if self._matches(pattern, path)]
        layers = [self.base, *specific, command_line]
        runtime_ops = _last(layer.runtime_ops for layer in layers)
        codes = set(DEFAULT_CODES if runtime_ops is None else DEFAULT_CODES | {UNSUPPORTED_OP.code})
        if (target := _last(layer.target for layer in layers)) is not None:
            target, codes = find_target(target).name, codes | TARGET_CODES
        for layer in layers:
            codes = _selected(codes, layer)
        for layer in specific:
            codes -= _selected(set(), Layer(layer.ignore)) - _selected(set(), layer)
        named = {selector for layer in layers for selector in (*(layer.select or ()), *layer.extend_select)}
        if runtime_ops is None and any(matching_codes(each) == {UNSUPPORTED_OP.code} for each in named):
            raise InvalidArgumentError(
                f"Rule {UNSUPPORTED_OP.code} needs your runtime's ops: give --runtime-ops FILE."
            )
        if target is None and any(matching_codes(each) <= TARGET_CODES for each in named):
            raise InvalidArgumentError("The T rules need a runtime: give --target NAME.")
        return Settings(
            frozenset(codes),
            strict=bool(_last(layer.strict for layer in layers)),
            inputs=_last(layer.inputs or None for layer in layers) or (),
            outputs=_last(layer.outputs or None for layer in layers) or (),
            signature=_last(layer.signature or None for layer in layers) or (),
            pins={name: value for layer in layers for name, value in layer.pins.items()},
            tags=_last(layer.tags or None for layer in layers) or (),
            allow_ops=tuple(op for layer in layers for op in layer.allow_ops),
            runtime_ops=runtime_ops,
            input_shapes={name: shape for layer in layers for name, shape in layer.input_shapes.items()},
            checkpoint=command_line.checkpoint,
            target=target,
        )

    def _matches(self, pattern: str, path: str) -> bool:
        """Whether `pattern` fits the file or a folder above it. Without a slash, it fits at any depth."""
        file = Path(os.path.abspath(path))
        inside = file.is_relative_to(self.root)
        parts = file.relative_to(self.root).parts if inside else (file.name,)
        pattern = pattern.removesuffix("/")
        if "/" not in pattern and any(fnmatchcase(part, pattern) for part in parts):
            return True
        pattern = pattern.removeprefix("./")
        return inside and any(
            fnmatchcase("/".join(parts[: length + 1]), spelling)
            for length in range(len(parts))
            for spelling in (pattern, pattern.replace("**/", ""))
        )


def _last(values: Iterable[Any]) -> Any:
    return next((value for value in reversed(list(values)) if value is not None), None)


def _selected(codes: set[str], layer: Layer) -> set[str]:
    """`codes` after one layer. The narrower of two selectors wins, and `ignore` wins a tie."""
    codes = set(codes) if layer.select is None else set()
    steps = [(matching_codes(selector), False) for selector in (*(layer.select or ()), *layer.extend_select)]
    steps += [(matching_codes(selector), True) for selector in layer.ignore]
    for matched, ignored in sorted(steps, key=lambda step: (-len(step[0]), step[1])):
        codes = codes - matched if ignored else codes | matched
    return codes


class ConfigFinder:
    """Gives each file the nearest `[tool.graphopt]` above it, or else the one above the working folder."""

    def __init__(self, chosen: str | None = None) -> None:
        self._nearest: dict[Path, Config | None] = {}
        self.op_lists: list[Path] = []
        """The files that the configurations read so far have named."""
        self._chosen = None if chosen is None else _read_config(Path(os.path.abspath(chosen)), self.op_lists)
        if chosen is not None and self._chosen is None:
            raise FileError(f"{chosen}: has no [tool.graphopt] table")

    def for_file(self, path: str) -> Config:
        """The configuration that applies to `path`."""
        folder = Path(os.path.abspath(path)).parent
        return self._chosen or self._above(folder) or self._above(Path.cwd()) or Config()

    def _above(self, start: Path) -> Config | None:
        for folder in (start, *start.parents):
            if folder not in self._nearest:
                file = folder / "pyproject.toml"
                self._nearest[folder] = _read_config(file, self.op_lists) if os.path.isfile(file) else None
            if config := self._nearest[folder]:
                return config
        return None


def _read_config(path: Path, op_lists: list[Path]) -> Config | None:
    """The `[tool.graphopt]` table of a TOML file, if it has one. `op_lists` gets the files it names."""
    try:
        tools = tomllib.loads(read_settings_text(path)).get("tool")
    except (ValueError, RecursionError) as error:
        raise FileError(f"{path}: is not valid TOML: {error}") from None
    if not isinstance(tools, dict) or "graphopt" not in tools:
        return None
    top = _Table(tools["graphopt"], path, "tool.graphopt", _TOP_KEYS)
    per_path = [
        (pattern, _Table(table, path, f'tool.graphopt.per-path."{pattern}"', _LAYER_KEYS).layer(op_lists))
        for pattern, table in top.get("per-path", dict, "a table for each path pattern", {}).items()
    ]
    return Config(path.parent, top.layer(op_lists), tuple(per_path), top.strings("exclude"))


class _Table:
    """One TOML table, checked as it is read."""

    def __init__(self, values: object, path: Path, title: str, keys: Collection[str]) -> None:
        self._path, self._title = path, title
        if not isinstance(values, dict):
            raise self._error("must be a table.")
        for key in values:
            if key not in keys:
                hint = did_you_mean(key, keys) or f" The keys are {', '.join(keys)}."
                raise self._error(f"has the unknown key '{key}'.{hint}")
        self._values: dict[str, Any] = values

    def layer(self, op_lists: list[Path]) -> Layer:
        return Layer(
            select=self._selectors("select") if "select" in self._values else None,
            extend_select=self._selectors("extend-select"),
            ignore=self._selectors("ignore"),
            strict=self.get("strict", bool, "true or false", None),
            inputs=self.strings("inputs"),
            outputs=self.strings("outputs"),
            signature=self.strings("signature"),
            pins=self.get("set", dict, "a table such as { is_training = false }", {}),
            tags=self.strings("tags"),
            allow_ops=self.strings("allow-ops"),
            runtime_ops=self._runtime_ops(op_lists),
            input_shapes=self._input_shapes(),
            target=self._target(),
        )

    def get(self, key: str, kind: type, wanted: str, default: Any) -> Any:
        if key in self._values and not isinstance(self._values[key], kind):
            raise self._error(f"needs {wanted} for '{key}'.")
        return self._values.get(key, default)

    def strings(self, key: str) -> tuple[str, ...]:
        items = self.get(key, list, "a list of strings", [])
        if not all(isinstance(item, str) for item in items):
            raise self._error(f"needs a list of strings for '{key}'.")
        return tuple(items)

    def _selectors(self, key: str) -> tuple[str, ...]:
        for selector in self.strings(key):
            try:
                matching_codes(selector)
            except InvalidArgumentError as error:
                raise self._error(f"{key}: {error}") from None
        return self.strings(key)

    def _input_shapes(self) -> dict[str, tuple[int | None, ...]]:
        wanted = "a table such as { image = [1, 224, 224, 3] }"
        shapes = self.get("input-shape", dict, wanted, {})
        for shape in shapes.values():
            if not isinstance(shape, list) or any(type(size) is not int or size < -1 for size in shape):
                raise self._error(f"needs {wanted} for 'input-shape'.")
        return {name: tuple(None if size < 0 else size for size in shape) for name, shape in shapes.items()}

    def _target(self) -> str | None:
        name = self.get("target", str, 'a name such as "onnx"', None)
        try:
            return None if name is None else find_target(name).name
        except InvalidArgumentError as error:
            raise self._error(f"has a bad 'target'. {error}") from None

    def _runtime_ops(self, op_lists: list[Path]) -> frozenset[str] | None:
        value = self._values.get("runtime-ops")
        if isinstance(value, str):
            op_lists.append(self._path.parent / value)
            return read_op_list(op_lists[-1])
        return None if value is None else frozenset(self.strings("runtime-ops"))

    def _error(self, problem: str) -> InvalidArgumentError:
        return InvalidArgumentError(f"{self._path}: [{self._title}] {problem}")
