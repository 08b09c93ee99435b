"""Writes that either happen whole or leave the destination as it was."""

import ctypes
import errno
import os
import shutil
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from graphopt import progress
from graphopt.files.errors import WriteError
from graphopt.files.stamps import stamp_of

_STAGING_PREFIX = ".graphopt-"
_REMEDIES = {
    errno.ENOENT: "create its folder first",
    errno.ENOSPC: "free some space or write elsewhere",
    errno.EACCES: "choose a folder that you may write to",
    errno.EROFS: "choose a folder that you may write to",
    errno.ELOOP: "remove the link that leads back to itself",
    errno.EBUSY: "write to a new folder inside it",
}


def write_file(
    path: str | os.PathLike[str],
    content: bytes | Iterable[bytes | memoryview],
    *,
    shown_as: Path | None = None,
) -> int:
    """Create or replace a file and return its size. Its mode stays, and a symbolic link is followed."""
    chunks = [content] if isinstance(content, bytes) else content
    with explained(shown_as or path):
        if is_stream(path):
            with open(path, "wb") as stream:
                return sum(map(stream.write, chunks))
        check_no_loop(path)
        target = Path(os.path.realpath(path))
        staged = _hidden_sibling(target)
        try:
            size = _write_staged(staged, chunks, like=target)
            os.replace(staged, target)
        finally:
            with suppress(OSError):
                staged.unlink()
        return size


@contextmanager
def replacing_folder(path: Path) -> Iterator[Path]:
    """An empty folder to fill, which takes the place of `path` if the block ends without an error."""
    with explained(path):
        target = Path(os.path.realpath(path))
        new_parents = [parent for parent in target.parents if not parent.exists()]
        staged = _hidden_sibling(target)
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            staged.mkdir()
            if target.exists():
                shutil.copymode(target, staged)
            yield staged
            if not target.exists():
                staged.rename(target)
            elif not _exchange(staged, target):
                _exchange_by_renames(staged, target)
        finally:
            shutil.rmtree(staged, ignore_errors=True)
            for parent in new_parents:
                with suppress(OSError):  # after a success it is not empty
                    parent.rmdir()


def copy(source: Path, destination: Path) -> None:
    """Copy a file, or a folder without its contents. A link is followed."""
    destination.parent.mkdir(exist_ok=True)
    # The owner may always write, or a copy of a read-only model could never be replaced.
    mode = stat.S_IMODE(source.stat().st_mode) | stat.S_IWUSR
    if source.is_dir():
        destination.mkdir(mode | stat.S_IRWXU, exist_ok=True)
        return
    destination.touch(mode, exist_ok=False)  # what is there may be a hard link to a file that must stay
    progress.measure(source.stat().st_size, progress.BYTES, lambda: _size_so_far(destination))
    shutil.copyfile(source, destination)
    with destination.open("r+b") as file:
        os.fsync(file.fileno())


def _size_so_far(path: Path) -> int:
    return stamp.status.st_size if (stamp := stamp_of(path)) else 0


def preserve(source: Path, destination: Path) -> None:
    """Hard-link or copy a file or a link, since `source` is about to go. A folder is made empty."""
    if is_plain_folder(source):
        destination.mkdir()
        destination.chmod(stat.S_IMODE(source.stat().st_mode) | stat.S_IRWXU)
        return
    try:
        os.link(source, destination, follow_symlinks=False)
    except (OSError, NotImplementedError):
        shutil.copy2(source, destination, follow_symlinks=False)


def is_plain_folder(path: Path) -> bool:
    """Whether `path` is a folder, and not a link to one."""
    return os.path.isdir(path) and not os.path.islink(path)


def is_stream(path: str | os.PathLike[str]) -> bool:
    """Whether `path` is a pipe or a device, which is written to and not replaced."""
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


def check_no_loop(path: str | os.PathLike[str]) -> None:
    """Raise the system's error if the links in `path` go round in a circle."""
    try:
        os.stat(path)
    except OSError as error:
        if error.errno == errno.ELOOP:
            raise


def check_writable(path: Path) -> None:
    """Raise a WriteError now if the folder of `path` is missing or cannot be written to."""
    with explained(path):
        check_no_loop(path)
        if os.path.isdir(path):
            raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
        try_writing_in(Path(os.path.realpath(path)).parent)


def try_writing_in(folder: Path) -> None:
    """Make a file and remove it. Permission bits alone do not show whether writing works, or why not."""
    if (unnamed := _open_unnamed(folder)) is not None:
        os.close(unnamed)
        return
    probe = _hidden_sibling(folder / "probe")
    try:
        probe.touch(exist_ok=False)
    finally:
        with suppress(OSError):
            probe.unlink()


@contextmanager
def explained(path: str | os.PathLike[str]) -> Iterator[None]:
    """Turn the system's errors into a WriteError about `path`."""
    try:
        yield
    except OSError as error:
        cause = error.strerror or str(error)
        culprit = str(error.filename or path)
        if error.errno != errno.ENOSPC and culprit != os.fspath(path) and _STAGING_PREFIX not in culprit:
            cause += f" ({culprit})"
        elif error.errno in _REMEDIES:
            cause += f"; {_REMEDIES[error.errno]}"
        raise WriteError(path, f"cannot be written: {cause}") from error


def _hidden_sibling(target: Path) -> Path:
    return target.parent / f"{_STAGING_PREFIX}{os.urandom(6).hex()}.tmp"


def _write_staged(staged: Path, chunks: Iterable[bytes | memoryview], like: Path) -> int:
    unnamed = _open_unnamed(staged.parent)
    with open(staged if unnamed is None else unnamed, "xb") as file:
        handle = staged if unnamed is None else unnamed
        if like.exists():
            status = like.stat()
            if sys.platform != "win32":
                with suppress(OSError):  # only root may give a file away
                    os.chown(handle, status.st_uid, status.st_gid)
            os.chmod(handle, stat.S_IMODE(status.st_mode))
        size = sum(map(file.write, chunks))
        file.flush()
        os.fsync(file.fileno())
        if unnamed is not None:  # any src_dir_fd selects linkat(), which follows the link in /proc
            os.link(f"/proc/self/fd/{unnamed}", staged, src_dir_fd=unnamed)
    return size


def _open_unnamed(folder: Path) -> int | None:
    """A file that has no name until it is complete, so that even a kill leaves nothing behind."""
    if sys.platform == "linux" and os.path.isdir("/proc/self/fd"):
        with suppress(OSError):  # not every file system offers it
            return os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666)
    return None


def _exchange(first: Path, second: Path) -> bool:
    """Swap two folders in one step, where the system can."""
    if sys.platform == "win32":
        return False
    libc = ctypes.CDLL(None)
    names, relative_to_cwd, swap = (os.fsencode(first), os.fsencode(second)), -100, 2
    if hasattr(libc, "renameat2"):  # Linux
        return not libc.renameat2(relative_to_cwd, names[0], relative_to_cwd, names[1], swap)
    return hasattr(libc, "renamex_np") and not libc.renamex_np(*names, swap)  # macOS


def _exchange_by_renames(staged: Path, target: Path) -> None:
    """A kill between the two renames leaves the old folder whole, under a name that says so."""
    previous = target.with_name(f"{target.name}.previous-{os.urandom(3).hex()}")
    try:
        target.rename(previous)
        staged.rename(target)
    finally:
        if previous.exists():
            previous.rename(staged if target.exists() else target)
