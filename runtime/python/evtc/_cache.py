"""Built libraries on disk, shared by all of one user's processes.

An entry is a library followed by its SHA-256, which the loader ignores. It appears whole, by a
rename, so readers take no lock. The lock only saves building one library several times at once.
"""

import contextlib
import fcntl
import hashlib
import os
import stat
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from evtc._errors import BuildError

SEAL_BYTES = hashlib.sha256().digest_size


def _unusable(folder: Path, problem: Exception) -> BuildError:
    remedy = "set EVT_CACHE_DIR to a folder that you alone can write to"
    return BuildError(f"cannot keep builds in {folder}: {problem}; {remedy}")


def cache_folder() -> Path:
    caches = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    folder = Path(os.environ.get("EVT_CACHE_DIR") or Path(caches, "evtc"))
    try:
        return folder.expanduser().absolute()
    except RuntimeError as problem:  # a container's user may have no home
        raise _unusable(folder, problem) from None


def _make_private(folder: Path) -> None:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    status = folder.stat()
    if status.st_uid != os.geteuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise PermissionError("other users can write to it, and what it holds gets run")


def _create(file: Path) -> BinaryIO:
    return open(file, "wb", opener=lambda path, flags: os.open(path, flags, 0o600))


def _seal(key: str, library: bytes) -> bytes:
    return hashlib.sha256(key.encode() + library).digest()


def _is_whole(entry: Path) -> bool:
    try:
        contents = entry.read_bytes()
    except FileNotFoundError:
        return False
    return contents[-SEAL_BYTES:] == _seal(entry.stem, contents[:-SEAL_BYTES])


@contextlib.contextmanager
def _locked(entry: Path) -> Iterator[None]:
    with _create(entry.with_suffix(".lock")) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            yield
        finally:
            # Closing would not release it, if another thread has forked meanwhile.
            fcntl.flock(lock, fcntl.LOCK_UN)


def _fill(entry: Path, build: Callable[[], bytes]) -> None:
    library, partial = build(), entry.with_suffix(".part")
    try:
        with _create(partial) as file:
            file.write(library + _seal(entry.stem, library))
        partial.replace(entry)
    finally:
        partial.unlink(missing_ok=True)


def fetch(key: str, build: Callable[[], bytes]) -> Path:
    """The library of that key, built first if it is missing or damaged."""
    folder = cache_folder()
    entry = folder / f"{key}.so"
    try:
        _make_private(folder)
        if not _is_whole(entry):
            with _locked(entry):
                if not _is_whole(entry):
                    _fill(entry, build)
    except OSError as problem:
        raise _unusable(folder, problem) from problem
    return entry
