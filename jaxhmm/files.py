"""Write a file so that it is whole at every moment."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO


@contextmanager
def replacing(path: str | os.PathLike) -> Iterator[IO[bytes]]:
    """A new file, which takes the place of any at `path` only once all of it is on disk.

    As with `open`, a link is followed, and an old file's permissions are respected and kept.
    """
    target = Path(os.path.realpath(path))
    old = _replaceable(target)
    # A name of its own lets two writers race safely; a short one fits beside the longest.
    draft = target.with_name(f".{target.name[:40]}.{os.urandom(6).hex()}.partial")
    try:
        with open(draft, "xb", opener=partial(os.open, mode=0o600 if old else 0o666)) as file:
            if old:
                _inherit(draft, old)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except BaseException as error:
        with suppress(OSError):
            draft.unlink()
        if isinstance(error, OSError) and error.filename == str(draft):
            error.filename = os.fspath(path)
        raise


def _replaceable(target: Path) -> os.stat_result | None:
    try:
        old = target.stat()
    except FileNotFoundError:
        return None
    if not stat.S_ISREG(old.st_mode):
        raise OSError(f"{target} is a folder, a pipe or a device; give the path of a file.")
    if not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(target))
    return old


def _inherit(draft: Path, old: os.stat_result) -> None:
    if os.name == "posix":
        for owners in (-1, old.st_gid), (old.st_uid, -1):
            with suppress(OSError):  # only root may give a file away
                os.chown(draft, *owners)
    draft.chmod(stat.S_IMODE(old.st_mode))
