"""A disk cache of compiled functions, which recompiles if its files are outdated or damaged.

numba's own cache watches only the file that defines a function, so it misses an edit to a
callee, and it raises on a damaged file or when no folder is writable. This one keeps numba's
choice of folder and its serialisation, and replaces the files.
"""

import contextlib
import hashlib
import pickle
import uuid
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core import caching, serialize
from numba.core.runtime import rtsys

_KERNELS = Path(__file__).parents[1]
_COMPILER = _KERNELS.parent / "compiler"
_FILES_OF_USERS, _MOST_OF_USERS = "*.users_*.nbc", 500
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_CHANGED_INTERFACE = AttributeError, TypeError  # If numba's internals change, skip the cache.


@cache
def _fingerprint(folder: Path) -> bytes:
    """Hash numba's and NumPy's versions, and the source in `kernels`, `compiler` and `folder`."""
    digest = hashlib.sha256(f"{numba.__version__} {np.__version__}".encode())
    sources = {it for part in (_KERNELS, _COMPILER, folder) for it in part.rglob("*.py")}
    for source in sorted(sources):
        digest.update(source.read_bytes())
    return digest.digest()


class _CheckedFiles:
    """Stores compiled code: one file for each signature and processor, with a checksum."""

    def __init__(self, folder: str, stem: str, fingerprint: bytes) -> None:
        self._folder, self._stem, self._fingerprint = Path(folder), stem, fingerprint

    def _checksum(self, payload: bytes) -> bytes:
        """Hash a file together with the source, so a mismatch means it is damaged or outdated."""
        return hashlib.sha256(self._fingerprint + payload).digest()

    def _path(self, key: tuple[Any, ...]) -> Path:
        signature_and_processor = hashlib.sha256(repr(key[:2]).encode()).hexdigest()[:16]
        return self._folder / f"{self._stem}.{signature_and_processor}.nbc"

    def load(self, key: tuple[Any, ...]) -> Any:
        try:
            content = self._path(key).read_bytes()
        except OSError:
            return None
        checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        return pickle.loads(payload) if checksum == self._checksum(payload) else None

    def save(self, key: tuple[Any, ...], compiled: Any) -> None:
        payload = serialize.dumps(compiled)
        draft = self._folder / f"{uuid.uuid4().hex}.tmp"
        try:
            draft.write_bytes(self._checksum(payload) + payload)
            draft.replace(self._path(key))
        finally:
            draft.unlink(missing_ok=True)
        # Each edit of a user's code leaves a file, so only the newest are kept.
        files = sorted(self._folder.glob(_FILES_OF_USERS), key=lambda file: file.stat().st_mtime)
        for file in files[:-_MOST_OF_USERS]:
            file.unlink(missing_ok=True)


class _KernelCache(caching.FunctionCache):
    def __init__(self, function: Any, sources: Path) -> None:
        super().__init__(function)
        stem = self._impl.filename_base
        self._cache_file = _CheckedFiles(self.cache_path, stem, _fingerprint(sources))

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # numba would first import its whole compiler, which takes longer than all else in a start.
        with contextlib.suppress(*_CHANGED_INTERFACE):
            rtsys.initialize(target_context)
            return self._load_overload(sig, target_context)
        return None

    def save_overload(self, sig: Any, data: Any) -> None:
        # If the disk is full, this run goes on, and the next process compiles again.
        with contextlib.suppress(OSError, *_CHANGED_INTERFACE):
            data.library._ensure_finalized()  # noqa: SLF001 - only then are its callees linked in
            # To load code that needs a user's module, numba would import whatever has that name.
            homes = [it.globals["__name__"] for it in data._find_referenced_environments()]  # noqa: SLF001
            if all(home.partition(".")[0] in {"fastbandit", "numba", "numpy"} for home in homes):
                super().save_overload(sig, data)


def attach(dispatcher: Any, part: Any = None) -> None:
    """Give a numba function a disk cache. If no folder is writable, it compiles in each process.

    The cache is invalidated by any edit to `kernels`, to `compiler`, or to the subpackage that
    defines the function. If another function is given as `part`, its subpackage is watched instead.
    """
    function = dispatcher.__wrapped__
    file = Path((part or function).__code__.co_filename)
    sources = next((it for it in file.parents if it.parent == _KERNELS.parent), file.parent)
    with contextlib.suppress(RuntimeError, *_CHANGED_INTERFACE):
        dispatcher._cache = _KernelCache(function, sources)  # noqa: SLF001 - numba has no hook
