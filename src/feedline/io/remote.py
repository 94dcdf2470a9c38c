"""Reads URLs through fsspec, with concurrent ranged requests and bounded retries."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import itertools
import re
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

from feedline.core.errors import DataError

# Seconds before each new try. A try that brought some bytes starts the list again.
PAUSES = (0.0, 0.1, 0.2, 0.5, 1.0, 2.0, 4.0, 8.0)
STALL_SECONDS = 60.0

_MOST_DOWNLOADS = 64
_MOST_LISTINGS = 10
_CHANGED = "the file changed on the server while it was being read"
_VERSION_FIELDS = ("ETag", "etag", "generation", "LastModified", "last_modified", "mtime", "sha")
_FINAL = (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError, ValueError, TypeError)


class Status(NamedTuple):
    size: int
    version: str | None  # changes when the contents do, if the server offers such a thing


def locate(url: str, **options: Any) -> tuple[Any, str]:
    """The file system, and the file's name in it."""
    import fsspec

    filesystem, name = fsspec.core.url_to_fs(url, **options)
    return filesystem, name


def status(url: str) -> Status:
    return retried(url, server_for(url).status)


def retried[Result](url: str, attempt: Callable[[], Result]) -> Result:
    """Raises ConnectionError once the tries are used up, whatever the client library raised."""
    pauses = iter(PAUSES)
    while True:
        try:
            return attempt()
        except _FINAL:
            raise
        except Exception as error:
            if type(error).__name__ == "NoCredentialsError":
                raise PermissionError(f"{url}: {error}") from error
            if (pause := next(pauses, None)) is None:
                cause = str(error) or type(error).__name__
                raise ConnectionError(f"gave up on {url} after {len(PAUSES) + 1} tries: {cause}") from error
            time.sleep(pause)


def files_under(url: str, top: str, depth: int | None = None) -> list[str]:
    """The files in the folder `top` of this URL's file system, down to `depth` levels.

    fsspec's own `find` and `glob` pass over a folder whose listing fails, which would drop data silently.
    """
    filesystem, _ = locate(url)
    filesystem.invalidate_cache()

    def entries(folder: str) -> list[Any]:
        listed = retried(url, lambda: filesystem.ls(folder, detail=True))
        return [entry for entry in listed if entry["name"].rstrip("/") != folder.rstrip("/")]

    files: list[str] = []
    folders = [top]
    with ThreadPoolExecutor(_MOST_LISTINGS if filesystem.async_impl else 1, "feedline-files") as pool:
        for _ in itertools.count() if depth is None else range(depth):
            found = [entry for listed in pool.map(entries, folders) for entry in listed]
            files += [entry["name"] for entry in found if entry["type"] != "directory"]
            if not (folders := [entry["name"] for entry in found if entry["type"] == "directory"]):
                break
    return files


def glob(pattern: str) -> list[str]:
    """The names that match, in the pattern's file system. As in a shell, `*` leaves out hidden files."""
    from fsspec.utils import glob_translate

    name = locate(pattern)[1]
    top = re.split(r"[*?\[]", name)[0].rpartition("/")[0]
    rest = name[len(top) :].lstrip("/")
    matches = re.compile(glob_translate(name)).match
    try:
        files = files_under(pattern, top, None if "**" in rest else rest.count("/") + 1)
    except FileNotFoundError as error:
        raise FileNotFoundError(f"no file matches {pattern!r}: {error} is missing") from None
    wants_hidden = "/." in f"/{rest}"
    return [file for file in files if matches(file) and (wants_hidden or "/." not in f"/{file[len(top) :]}")]


class _RangesIgnored(Exception):
    """The server sends only whole files."""


class _Server:
    """One file on any fsspec file system."""

    # A cloud's client library spends milliseconds on each request.
    largest_piece, pieces_in_file = 1 << 23, 6

    def __init__(self, url: str, filesystem: Any, name: str) -> None:
        from fsspec.asyn import AsyncFileSystem

        self.url, self.filesystem, self.name = url, filesystem, name
        # Others may not be safe to call from several threads, so they are asked only when data is due.
        self.concurrent = isinstance(filesystem, AsyncFileSystem)

    def status(self) -> Status:
        self.filesystem.invalidate_cache(self.name)
        info = self.filesystem.info(self.name)
        if info["type"] == "directory":
            raise IsADirectoryError(f"{self.url!r} is a folder")
        versions = [str(info[field]) for field in _VERSION_FIELDS if info.get(field)]
        return Status(int(info["size"]), " ".join(versions) or None)

    def confirm(self, status: Status) -> None:
        """The pieces of a file that was replaced meanwhile would not belong together."""
        if retried(self.url, self.status) != status:
            raise DataError(_CHANGED)

    def hang_up(self) -> None:
        """Frees what is held for further reads."""

    def request(self, start: int, stop: int | None) -> Future[bytes]:
        """These bytes, or with a `stop`, perhaps only the first of them."""
        if self.concurrent:
            return asyncio.run_coroutine_threadsafe(self._get(start, stop), self.filesystem.loop)
        done: Future[bytes] = Future()
        done.set_result(self.filesystem.cat_file(self.name, start=start, end=stop))
        return done

    async def _get(self, start: int, stop: int | None) -> bytes:
        whole = stop is None
        data: bytes = await self.filesystem._cat_file(self.name, start=None if whole else start, end=stop)
        return data


class _WebServer(_Server):
    """fsspec's own HTTP calls take a busy server for a missing file, and a whole file for a range of it."""

    largest_piece, pieces_in_file = 1 << 21, 8

    def __init__(self, url: str, filesystem: Any, name: str) -> None:
        super().__init__(url, filesystem, name)
        self._tag: str | None = None
        self._whole: Any = None  # the open response of a server that ignores ranges
        self._whole_position = 0

    def status(self) -> Status:
        return asyncio.run_coroutine_threadsafe(self._status(), self.filesystem.loop).result()

    async def _respond(self, wanted: str | None) -> Any:
        import aiohttp

        options = dict(self.filesystem.kwargs)
        options["headers"] = {**options.get("headers", {}), "Accept-Encoding": "identity"}
        if wanted:
            options["headers"]["Range"] = f"bytes={wanted}"
        options.setdefault(
            "timeout", aiohttp.ClientTimeout(sock_connect=STALL_SECONDS, sock_read=STALL_SECONDS)
        )
        session = await self.filesystem.set_session()
        response = await session.get(self.filesystem.encode_url(self.name), auto_decompress=False, **options)
        if (code := response.status) >= 400 and code != 416:
            response.release()
            passing = code >= 500 or code in (408, 429)
            kind = (
                ConnectionError if passing else FileNotFoundError if code in (404, 410) else PermissionError
            )
            raise kind(f"{self.url} answers {code} {response.reason}")
        if code == 206 and (tag := response.headers.get("ETag")):
            self._tag = self._tag or tag
            if tag != self._tag:
                response.release()
                raise DataError(_CHANGED)
        return response

    def confirm(self, status: Status) -> None:
        if self._tag is None:  # or else each piece has been checked
            super().confirm(status)

    async def _status(self) -> Status:
        if self.name.endswith("/"):
            raise IsADirectoryError(f"{self.url!r} is a folder")
        # Signed URLs allow no HEAD request.
        async with await self._respond("0-0") as response:
            headers = response.headers
            size = headers.get("Content-Length", "")
            if response.status != 200:
                size = headers.get("Content-Range", "/0").rpartition("/")[2]
                await response.read()
        if not size.isdigit():
            raise self._sizeless()
        return Status(int(size), headers.get("ETag") or headers.get("Last-Modified"))

    def _sizeless(self) -> DataError:
        return DataError(f"the server does not give the size of {self.url}, so a cut could go unnoticed")

    async def _get(self, start: int, stop: int | None) -> bytes:
        async with await self._respond(None if stop is None else f"{start}-{stop - 1}") as response:
            if stop is None:
                if response.content_length is None and "Transfer-Encoding" not in response.headers:
                    raise self._sizeless()
                return bytes(await response.read())
            if response.status == 416:
                raise DataError(f"the file has changed: it now ends before byte {stop:,}")
            if response.status == 200 and start:
                raise _RangesIgnored
            if start and not response.headers.get("Content-Range", "").startswith(f"bytes {start}-"):
                raise ConnectionError(f"the server sent another range than the one from byte {start:,}")
            return await _receive(response, stop - start)

    def read_unranged(self, start: int, stop: int | None) -> Future[bytes]:
        assert stop is not None
        return asyncio.run_coroutine_threadsafe(self._read_on(start, stop), self.filesystem.loop)

    async def _read_on(self, start: int, stop: int) -> bytes:
        response, self._whole = self._whole, None
        if response is not None and self._whole_position > start:
            response.close()
            response = None
        if response is None:
            response, self._whole_position = await self._respond(None), 0
        while skipped := min(start - self._whole_position, self.largest_piece):
            self._whole_position += len(await response.content.readexactly(skipped))
        data = await _receive(response, stop - start)
        self._whole, self._whole_position = response, start + len(data)
        return data

    def hang_up(self) -> None:
        if self._whole is not None:
            with contextlib.suppress(RuntimeError):  # the loop has stopped, at exit
                self.filesystem.loop.call_soon_threadsafe(self._whole.close)


async def _receive(response: Any, size: int) -> bytes:
    """Up to `size` bytes. What arrived before the connection broke is kept."""
    parts = []
    try:
        while size and (part := await response.content.read(size)):
            parts.append(part)
            size -= len(part)
    except Exception:
        if not parts:
            raise
    return b"".join(parts)


def server_for(url: str) -> _Server:
    filesystem, name = locate(url, **(_s3_options() if url.startswith(("s3://", "s3a://")) else {}))
    return (_WebServer if url.startswith(("http://", "https://")) else _Server)(url, filesystem, name)


def _s3_options() -> dict[str, Any]:
    """By default the client has 10 connections, and asks for each whole file's size before it reads it."""
    from fsspec.config import conf

    own = conf.get("s3", {}).get("config_kwargs") or {}
    return {"config_kwargs": {"max_pool_connections": 2 * _MOST_DOWNLOADS, **own}, "max_concurrency": 1}


class Download:
    """One range of a file, or with no `stop` all of it. It starts at once where the server allows."""

    def __init__(self, server: _Server, start: int, stop: int | None, unranged: bool = False) -> None:
        self.start, self.stop, self.unranged = start, stop, unranged
        self._server = server
        early = server.concurrent and not unranged and start != stop
        self._pending = server.request(start, stop) if early else None

    def done(self) -> bool:
        return self._pending is not None and self._pending.done()

    def cancel(self) -> None:
        if self._pending is not None:
            self._pending.cancel()

    def result(self) -> bytes:
        parts, position = [], self.start
        while position != self.stop:
            parts.append(retried(self._server.url, functools.partial(self._next_part, position)))
            position += len(parts[-1])
            if self.stop is None:
                break
        return b"".join(parts)

    def _next_part(self, position: int) -> bytes:
        server, pending, self._pending = self._server, self._pending, None
        if self.unranged:
            assert isinstance(server, _WebServer)
            pending = server.read_unranged(position, self.stop)
        try:
            data = (pending or server.request(position, self.stop)).result()
        except _RangesIgnored:
            self.unranged = True
            return self._next_part(position)
        if self.stop is not None and not 0 < len(data) <= self.stop - position:
            raise ConnectionError(
                f"the server sent {len(data):,} bytes for bytes {position:,} to {self.stop:,}"
            )
        return data


def download_all(requests: Iterable[tuple[str, int, int | None]]) -> Iterator[Download]:
    """A download for each (url, start, stop), in order, with those after it under way."""
    server = functools.lru_cache(_MOST_DOWNLOADS)(server_for)
    downloads = (Download(server(url), start, stop) for url, start, stop in requests)
    started = deque(itertools.islice(downloads, _MOST_DOWNLOADS))
    try:
        while started:
            yield started.popleft()
            started.extend(itertools.islice(downloads, 1))
    finally:
        for download in started:
            download.cancel()
