"""A disk cache of compiled kernels that is never stale and never fatal.

numba's own cache watches only the file that defines a function, so it misses an edit to a
callee, and it raises on a damaged file or when no folder is writable. This one keeps numba's
choice of folder and its serialisation, and replaces the files.
"""

import contextlib
import hashlib
import pickle
import uuid
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core import caching, serialize
from numba.core.runtime import rtsys

_CHECKSUM_BYTES = hashlib.sha256().digest_size
_CHANGED_INTERFACE = AttributeError, TypeError  # A numba that has changed costs only time.


def _fingerprint() -> bytes:
    """Digest everything that compiled code depends on, apart from the processor."""
    digest = hashlib.sha256(f"{numba.__version__} {np.__version__}".encode())
    package = Path(__file__).parents[2]
    for source in sorted([*package.glob("kernels/**/*.py"), *package.glob("rules/**/*.py")]):
        digest.update(source.read_bytes())
    return digest.digest()


_FINGERPRINT = _fingerprint()


def _checksum(payload: bytes) -> bytes:
    """One comparison of this finds both a damaged file and one built from other sources."""
    return hashlib.sha256(_FINGERPRINT + payload).digest()


class _CheckedFiles:
    """One self-checking file for each signature and processor, replaced atomically."""

    def __init__(self, folder: str, stem: str) -> None:
        self._folder = Path(folder)
        self._stem = stem

    def _path(self, key: tuple[Any, ...]) -> Path:
        signature_and_processor = hashlib.sha256(repr(key[:2]).encode()).hexdigest()[:16]
        return self._folder / f"{self._stem}.{signature_and_processor}.nbc"

    def load(self, key: tuple[Any, ...]) -> Any:
        try:
            content = self._path(key).read_bytes()
        except OSError:
            return None
        checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        return pickle.loads(payload) if checksum == _checksum(payload) else None

    def save(self, key: tuple[Any, ...], compiled: Any) -> None:
        payload = serialize.dumps(compiled)
        draft = self._folder / f"{uuid.uuid4().hex}.tmp"
        try:
            draft.write_bytes(_checksum(payload) + payload)
            draft.replace(self._path(key))
        finally:
            draft.unlink(missing_ok=True)


class _KernelCache(caching.FunctionCache):
    def __init__(self, function: Any, variant: str) -> None:
        super().__init__(function)
        self._cache_file = _CheckedFiles(self.cache_path, self._impl.filename_base + variant)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # numba would first import its whole compiler, which takes longer than all else in a start.
        with contextlib.suppress(*_CHANGED_INTERFACE):
            rtsys.initialize(target_context)
            return self._load_overload(sig, target_context)
        return None

    def save_overload(self, sig: Any, data: Any) -> None:
        # A full disk costs the next start, not this run.
        with contextlib.suppress(OSError, *_CHANGED_INTERFACE):
            super().save_overload(sig, data)


def attach(dispatcher: Any, variant: str) -> None:
    """Cache `dispatcher` on disk, or leave it to compile in memory if no folder is writable.

    `variant` must stand for whatever its code depends on outside `kernels` and `rules`.
    """
    with contextlib.suppress(RuntimeError, *_CHANGED_INTERFACE):
        dispatcher._cache = _KernelCache(dispatcher.__wrapped__, variant)  # noqa: SLF001 - numba has no hook
