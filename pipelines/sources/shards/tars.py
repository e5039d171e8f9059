"""Walking through a tar file, and noticing where it has been cut."""

import tarfile
from collections.abc import Iterator
from typing import IO

from fastaug.pipelines.sources.layout.names import is_clutter

_CHUNK = 1 << 20


def is_hidden(member: tarfile.TarInfo) -> bool:
    return any(is_clutter(part) for part in member.name.split("/") if part.strip("."))


def files_in(file: IO[bytes], *, with_clutter: bool = False) -> Iterator[tuple[tarfile.TarInfo, IO[bytes]]]:
    """Each file and link, with the unpacked stream in which its `offset_data` counts."""
    with tarfile.open(fileobj=file) as archive:
        stream: IO[bytes] = archive.fileobj  # type: ignore[assignment]
        while member := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]  # or it keeps them all
            if (member.isfile() or member.islnk() or member.issym()) and (
                with_clutter or not is_hidden(member)
            ):
                yield member, stream
        # tarfile takes a cut or damaged header for the end, which a whole archive marks with zeros.
        # Reading on also makes gzip check its sum.
        is_cut = stream.tell() - archive.offset < tarfile.BLOCKSIZE
        if is_cut or any(chunk.strip(b"\0") for chunk in iter(lambda: stream.read(_CHUNK), b"")):
            raise tarfile.ReadError
