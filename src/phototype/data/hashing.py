"""Perceptual hashes of files. Every split needs those of all its images, so a large set's are kept between commands."""

import hashlib
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import platformdirs

from phototype.data.duplicates import SIDE, perceptual_hash
from phototype.errors import UnreadableImageError
from phototype.files import revision, write_file
from phototype.images import read_image
from phototype.progress import map_in_chunks

_IMAGES_THAT_REPAY_A_FILE = 500
# A file's revision → its hash, for this process.
_known: dict[bytes, bytes] = {}


def hash_files(paths: Sequence[str]) -> list[bytes | str]:
    """Each file's perceptual hash, or why it can't be read."""
    revisions = list(map(revision, paths))
    unknown = sum(stamp not in _known for stamp in revisions if stamp)
    stored = _file_for(paths) if unknown >= _IMAGES_THAT_REPAY_A_FILE else None
    earlier = _load(stored) if stored else {}
    _known.update(earlier)
    missing = {path: stamp for path, stamp in zip(paths, revisions, strict=True) if stamp not in _known}
    made = dict(zip(missing, map_in_chunks(_hash_file, list(missing), "Looking for copies"), strict=True))
    new = {missing[path]: bits for path, bits in made.items() if isinstance(bits, bytes)}
    _known.update(new)
    if stored and new:
        # Without a folder to write to, the next command just works them out again.
        with suppress(OSError):
            write_file(stored, json.dumps({stamp.hex(): bits.hex() for stamp, bits in (earlier | new).items()}))
    return [made[path] if path in made else _known[stamp] for path, stamp in zip(paths, revisions, strict=True)]


def _hash_file(path: str) -> bytes | str:
    try:
        return perceptual_hash(read_image(path, at_least=2 * SIDE))
    except UnreadableImageError as error:
        return str(error)


def _file_for(paths: Sequence[str]) -> Path:
    """One file for all that lies under a folder. Its number must change whenever `perceptual_hash` does."""
    folder = os.path.commonprefix(list(paths)).rpartition("/")[0]  # noqa: RUF071
    name = hashlib.blake2b(os.fsencode(folder), digest_size=8).hexdigest()
    return platformdirs.user_cache_path("phototype") / f"perceptual-hashes-1-{name}.json"


def _load(path: Path) -> dict[bytes, bytes]:
    try:
        return {bytes.fromhex(stamp): bytes.fromhex(bits) for stamp, bits in json.loads(path.read_bytes()).items()}
    except (OSError, ValueError):
        return {}
