"""The disk cache of compiled kernels. An entry that is missing, corrupt or unwritable causes a recompilation."""

import contextlib
import hashlib
import pickle
import zlib
from collections.abc import Callable
from pathlib import Path

import numba
from numba.core.base import BaseContext
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.serialize import dumps

# Numba's own stamp covers only the kernel's file, and misses an edit to a callee in another file.
_SOURCE_PATHS = sorted(Path(__file__).parents[1].rglob("*.py"))
_SOURCE_STAMP = numba.__version__, hashlib.sha256(b"".join(map(Path.read_bytes, _SOURCE_PATHS))).hexdigest()

# The signature, the target (CPU model and features) and the bytecode hashes.
type _Key = tuple[object, object, object]


class _VerifiedCacheFile(IndexDataCacheFile):
    """Cache files whose entries include their key and a checksum.

    Numba numbers the data files and writes the index first. After a failed write, or concurrent writes by two
    processes, the index can name a file that holds the machine code of another signature or source version.
    """

    def save(self, key: _Key, data: object) -> None:
        payload = dumps((_SOURCE_STAMP, key, data))
        super().save(key, (zlib.crc32(payload), payload))

    def load(self, key: _Key) -> object:
        with contextlib.suppress(Exception):  # a corrupt pickle can raise any exception type
            checksum, payload = super().load(key)
            if zlib.crc32(payload) == checksum:
                source_stamp, stored_key, data = pickle.loads(payload)
                if (source_stamp, stored_key) == (_SOURCE_STAMP, key):
                    return data
        return None

    def has_target(self, target: object) -> bool:
        return any(key[1] == target for key in self._load_index())

    def _load_index(self) -> dict[_Key, str]:
        try:
            return super()._load_index()
        except Exception:
            return {}


class KernelCache(FunctionCache):
    """The cache of one kernel, valid for the current sources of the whole package."""

    def __init__(self, function: Callable[..., object]) -> None:
        super().__init__(function)
        self._cache_file = _VerifiedCacheFile(self.cache_path, self._impl.filename_base, _SOURCE_STAMP)

    def has_overload(self, target: object) -> bool:
        """Return whether any signature is cached for `target`, which is a code generator's `magic_tuple`."""
        return self._cache_file.has_target(target)

    def load_overload(self, sig: object, target_context: BaseContext) -> object:
        """Load `sig` without importing Numba's whole compiler, which only code that uses its runtime needs."""
        return self._load_overload(sig, target_context)

    def save_overload(self, sig: object, data: object) -> None:
        """Save `sig`, unless the disk is full or the directory has become read-only."""
        with contextlib.suppress(OSError):
            self._save_overload(sig, data)
