"""Asking a server through fsspec, with retries, and with errors that hold no secret."""

import logging
import math
import re
import time
from collections.abc import Callable, Generator
from typing import Any
from urllib.parse import quote

from fastaug.common import extras
from fastaug.pipelines.sources.remote.urls import is_web, scrubbed, without_secrets

PAUSES = (0.25, 0.5, 1, 2, 4, 8, 16)  # in seconds, between attempts that bring nothing
_CONNECT_SECONDS, _SILENT_SECONDS = 15, 60
_WEB_BLOCK, _BLOCK = 1 << 20, 16 << 20
# What each kind of file system calls the thing that changes with a file's content, best first.
_VERSIONS = ["ETag", "etag", "blob_id", "sha", "Content-MD5", "Digest", "Last-Modified", "LastModified"]
_VERSIONS += ["last_modified", "mtime", "modify", "modificationTime", "created"]


class Unreachable(ConnectionError):
    """The server gave no answer, or one that a later attempt might better."""


def _hide_secrets(record: logging.LogRecord) -> bool:
    record.msg, record.args, record.exc_info = scrubbed(record.getMessage(), ""), (), None
    return True


logging.getLogger("fsspec.http").addFilter(_hide_secrets)  # it logs each URL at DEBUG


def _opened(url: str) -> tuple[Any, str]:
    """The file system, and its name for the URL."""
    import fsspec

    protocol = url.partition("://")[0].lower()
    if not is_web(url):
        if protocol in ("s3", "s3a"):
            extras.require("s3fs")
        system, path = fsspec.url_to_fs(url)
        system.invalidate_cache()
        return system, path
    timeout = extras.require("aiohttp").ClientTimeout(
        sock_connect=_CONNECT_SECONDS, sock_read=_SILENT_SECONDS
    )
    client = {"timeout": timeout, "trust_env": True}  # the usual timeout ends any download after five minutes
    client |= fsspec.config.conf.get(protocol, {}).get("client_kwargs", {})
    # Its own retries would multiply ours. Escapes stay as they are, since a signature covers them.
    system = fsspec.filesystem(protocol, encoded=True, retries=0, client_kwargs=client)
    return system, quote(url, "%/:?#[]@!$&'()*+,;=")


def _explained(error: BaseException, url: str) -> Exception:
    if isinstance(error, ImportError):
        return error
    if is_web(url) and isinstance(error, FileNotFoundError):
        error = error.__cause__ or error  # fsspec reports every failure as that
    shown, status = without_secrets(url), getattr(error, "status", None)
    if isinstance(error, FileNotFoundError) or status in (404, 410):
        return FileNotFoundError(f"{shown} does not exist")
    reason = f"HTTP status {status}" if status else scrubbed(str(error), url) or type(error).__name__
    if isinstance(error, PermissionError) or status in (401, 403) or "Credential" in type(error).__name__:
        return PermissionError(
            f"cannot read {shown} ({reason}); check the credentials, which may have expired"
        )
    if isinstance(error, ValueError | TypeError) or (status and status < 500 and status not in (408, 429)):
        return OSError(f"cannot read {shown} ({reason})")
    return Unreachable(f"cannot read {shown} ({reason})")


def asked[Result](question: Callable[[], Result], url: str) -> Result:
    try:
        return question()
    except Exception as error:
        failure = _explained(error, url)
    raise failure  # out here, so that it does not carry the library's own error, which quotes the URL


def persistently[Result](question: Callable[[str], Result], url: str, seconds: float = math.inf) -> Result:
    """No new attempt starts after `seconds`."""
    deadline = time.monotonic() + seconds
    for pause in PAUSES:
        try:
            return asked(lambda: question(url), url)
        except Unreachable:
            if time.monotonic() + pause > deadline:
                raise
            time.sleep(pause)
    return asked(lambda: question(url), url)


def details(url: str) -> dict[str, Any]:
    system, path = _opened(url)
    return dict(system.info(path))


def version_in(details: dict[str, Any]) -> str:
    return next((str(details[key]).strip('"') for key in _VERSIONS if details.get(key)), "")


def entries(url: str) -> dict[str, dict[str, Any]]:
    """What a folder holds, by the names that go into URLs."""
    system, path = _opened(url)
    listed, start = system.ls(path, detail=True), len(path.rstrip("/")) + 1
    if is_web(url):  # the links of a page, which may also sort it or lead elsewhere
        names = [re.sub(r"^\./", "", each["name"][start:]).rstrip("/") for each in listed]
        return {
            name: each for name, each in zip(names, listed, strict=True) if re.fullmatch("[^/?#:]+", name)
        }
    inside = (each for each in listed if each["name"].strip("/") != path.strip("/"))
    return {each["name"].rstrip("/").rpartition("/")[2]: each for each in inside}


def blocks(url: str, start: int, stop: int, size: int) -> Generator[bytes]:
    """The file's bytes from `start`. They may end before `stop`, or go on after it."""
    system, path = _opened(url)
    if not is_web(url):
        with system.open(path, cache_type="none") as file:
            file.seek(start)
            while start < stop and (block := file.read(min(_BLOCK, stop - start))):
                start += len(block)
                yield block
        return
    headers = system.kwargs.get("headers", {}) | {"Accept-Encoding": "identity"}
    if (start, stop) != (0, size):
        headers["Range"] = f"bytes={start}-{stop - 1}"
    with system.open(path, block_size=0, size=size, headers=headers) as file:
        sent = re.match(r"bytes (\d+)-", file.r.headers.get("Content-Range", ""))
        at = int(sent[1]) if sent else 0  # a server may ignore the range
        if at > start or (file.r.status == 206 and not sent):
            raise ValueError("the server sent another part of the file than the one asked for")
        while block := file.read(_WEB_BLOCK):
            yield block[max(start - at, 0) :]
            at += len(block)
