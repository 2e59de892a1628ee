"""Writes and reads `.npz` files a block of rows at a time, so that they need not fit in memory."""

import math
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from replayflow.pipeline.errors import InputError
from replayflow.pipeline.replay.scanning import blocks
from replayflow.pipeline.replay.schema import Field, Rows
from replayflow.pipeline.replay.table import Table
from replayflow.pipeline.store.files import check_output, check_unused, replacing


def export_replay(table: Table, path: Path, force: bool = False) -> int:
    """Writes every row of a replay with its priority, oldest first, and returns their number.

    Demonstrations come first, and the array `demo` marks them.
    """
    name = "priority"
    while name in table.layout.fields:
        name = f"_{name}"
    fields = {**table.layout.fields, name: Field((), "float64")}
    if (demos := table.demos()) is not None:
        fields["demo"] = Field((), "bool")
    parts = (
        {"demo": np.full(len(priorities), one is demos), **rows, name: priorities}
        for one in filter(None, (demos, table))
        for rows, priorities in blocks(one)
    )
    return write_npz(path, fields, parts, force)


def check_npz_output(path: Path, force: bool) -> None:
    """Refuses a path that does not end in `.npz`, and without `force` one that exists."""
    check_output(path, ".npz")
    if not force:
        check_unused(path)


def write_npz(
    path: Path, fields: Mapping[str, Field], parts: Iterable[Rows], force: bool = False
) -> int:
    """Writes the rows of `parts`, and returns their number. Only `force` replaces a file.

    An archive holds its arrays one after another, so each is first spooled to a file of its own.
    """
    check_npz_output(path, force)
    with replacing(path) as draft, ExitStack() as stack:
        spools = {
            name: stack.enter_context(tempfile.TemporaryFile(dir=path.parent)) for name in fields
        }
        count = 0
        for rows in parts:
            count += len(next(iter(rows.values())))
            for name, spool in spools.items():
                spool.write(rows[name].astype(fields[name].dtype, copy=False).tobytes())
        with zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for name, field in fields.items():
                header = {
                    "descr": np.dtype(field.dtype).str,
                    "fortran_order": False,
                    "shape": (count, *field.shape),
                }
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    npy.write_array_header_1_0(member, header)
                    spools[name].seek(0)
                    shutil.copyfileobj(spools[name], member)
                spools[name].close()
        check_npz_output(path, force)  # Another command may have written it meanwhile.
    return count


class StoredArray:
    """One array of an `.npz` file. Only the rows that are asked for are held in memory."""

    def __init__(self, member: IO[bytes], stack: ExitStack) -> None:
        first_version = npy.read_magic(member) == (1, 0)
        read_header = npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0
        self.shape, by_column, self.dtype = read_header(member)
        self._member, self._stack, self._position = member, stack, 0
        self._by_column = by_column

    def read(self, count: int) -> NDArray[Any]:
        """Reads the next `count` rows, or as many as are left."""
        first, count = self._position, min(count, self.shape[0] - self._position)
        self._position += count
        if self._by_column:  # In Fortran order, each row is spread over the whole array.
            return np.array(self._mapped[first : first + count])
        data = self._member.read(count * math.prod(self.shape[1:]) * self.dtype.itemsize)
        return np.frombuffer(data, self.dtype).reshape(count, *self.shape[1:])

    def take(self, rows: NDArray[np.intp]) -> NDArray[Any]:
        """Reads the given rows, in any order. Use either this or `read` on an array, not both."""
        return np.array(self._mapped[rows])

    @cached_property
    def _mapped(self) -> NDArray[Any]:
        """The whole array, unpacked into a temporary file and mapped into memory."""
        if self.dtype.hasobject:
            raise ValueError("an array holds Python objects")
        spool = self._stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        shutil.copyfileobj(self._member, spool)
        spool.flush()
        order: Literal["F", "C"] = "F" if self._by_column else "C"
        return np.memmap(spool, self.dtype, "r", shape=self.shape, order=order)


@contextmanager
def open_npz(path: Path) -> Iterator[dict[str, StoredArray]]:
    """Opens an `.npz` file, and yields its arrays by name. Nothing in it is unpickled."""
    try:
        with zipfile.ZipFile(path) as archive, ExitStack() as stack:
            yield {
                name.removesuffix(".npy"): StoredArray(
                    stack.enter_context(archive.open(name)), stack
                )
                for name in archive.namelist()
                if name.endswith(".npy") and not name.startswith("__MACOSX/")
            }
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError) as error:
        raise InputError(f"{path} is not a sound .npz file: {error}.") from None
