"""Cuts a torn write off Redis's append-only file. Usage: `append_only_file.py MANIFEST`.

A write is torn if the file ends inside it, or if zeros take the place of its end: after a power
cut, a file can have its new length without its new bytes. The exit status is 0 if something was
cut. The keeper runs this file by its path, so it imports only the standard library.

Neither of Redis's own repairs will do. `aof-load-truncated` drops a torn command, but leaves the
MULTI before it open. `redis-check-aof --fix` cuts at the first flaw of any kind, and so loses all
the good writes behind it.
"""

import mmap
import os
import re
import sys
from contextlib import suppress
from itertools import islice
from pathlib import Path

_HEADER = re.compile(rb"[*$](\d+)\r\n")
_START_OF_HEADER = re.compile(rb"([*$]\d*\r?)?")
_START_OF_COMMAND = re.compile(rb"\*\d+\r\n\$\d+\r\n[A-Za-z]+\r\n")
_BLOCK_BYTES = 1 << 20


def cut_torn_write(file: Path) -> bool:
    """Cuts `file` back to its last whole command or transaction, and returns whether it cut.

    The bytes that are cut are kept in a file beside it. A file with other damage is left as it is.
    """
    try:
        with file.open("rb") as log, mmap.mmap(log.fileno(), 0, access=mmap.ACCESS_READ) as data:
            whole = _whole_bytes(data)
            torn = data[whole:]
    except ValueError:
        return False
    if torn:
        print(f"Cutting a torn write of {len(torn):,} bytes off {file.name}.")
        with suppress(OSError):  # A full disk may be what tore it.
            (kept := file.with_name(f"{file.name}.cut-{whole}")).write_bytes(torn)
            print(f"They are kept in {kept}.")
        os.truncate(file, whole)
    return bool(torn)


def ends_in_zeros(manifest: Path) -> bool:
    """Whether the newest append-only file ends in a zero. A whole command ends in a line feed."""
    with suppress(OSError, IndexError), newest_file(manifest).open("rb") as log:
        log.seek(-1, os.SEEK_END)
        return log.read() == b"\0"
    return False


def _without_last_zeros(data: mmap.mmap) -> int:
    """The length of `data` without the zeros at its end."""
    for start in reversed(range(0, len(data), _BLOCK_BYTES)):
        if block := data[start : start + _BLOCK_BYTES].rstrip(b"\0"):
            return start + len(block)
    return 0


def _whole_bytes(data: mmap.mmap) -> int:
    """The length of the part of `data` that consists of whole commands and transactions.

    It raises `ValueError` if the damage is anything but a torn end.
    """
    end, whole, position, in_transaction = _without_last_zeros(data), 0, 0, False
    try:
        while True:
            start = position
            words, position = _header(data, position, end)
            for _ in range(words):
                length, position = _header(data, position, end)
                position += length + 2
            if position > end:
                raise EOFError
            if words == 1:
                name = data[position - length - 2 : position - 2].upper()
                if name == b"MULTI":
                    # The cut is at the last MULTI, since Redis's own repair may have left an
                    # earlier one open.
                    whole, in_transaction = start, True
                elif name == b"EXEC":
                    in_transaction = False
            if not in_transaction:
                whole = position
    except EOFError:
        # A damaged length in the middle of the file also reaches past the end, but then further
        # commands follow it. It takes two to tell, since a stored value may look like one.
        if len(list(islice(_START_OF_COMMAND.finditer(data, start + 1), 2))) == 2:
            raise ValueError from None
        return whole


def _header(data: mmap.mmap, position: int, end: int) -> tuple[int, int]:
    """Reads the header line at `position`, and returns its number and the position after it.

    It raises `EOFError` if the data ends inside the line, and `ValueError` if the line is no
    header.
    """
    if found := _HEADER.match(data, position, end):
        return int(found[1]), found.end()
    is_cut_short = position >= end or _START_OF_HEADER.fullmatch(data, position, end)
    raise EOFError if is_cut_short else ValueError


def newest_file(manifest: Path) -> Path:
    """The file that Redis appends to, which is the last incremental one in its manifest."""
    return manifest.with_name(re.findall(r"(?m)^file (\S+) .*type i\b", manifest.read_text())[-1])


if __name__ == "__main__":
    sys.exit(not cut_torn_write(newest_file(Path(sys.argv[1]))))
