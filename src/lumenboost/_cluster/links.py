"""Connections that prove a job's secret, and then carry labelled messages of bounded size.

Each side proves the secret by an HMAC of two fresh random numbers, so it never travels:

    listener → dialler    challenge
    dialler → listener    challenge, HMAC("dialler", both challenges)
    listener → dialler    HMAC("listener", both challenges)

All three have a fixed length, and until the proof nothing is done with a peer's bytes but compare
them. Messages follow, as | length: 8 bytes | label: 56 bytes | payload |.
"""

import hmac
import os
import secrets
import selectors
import socket
import struct
import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias
from weakref import WeakSet

import numpy as np

from lumenboost._errors import XGBoostError

Address: TypeAlias = tuple[str, int]
Payload: TypeAlias = bytes | memoryview

MAX_MESSAGE_BYTES = 1 << 30
FOREVER = 2e6  # seconds; about the longest that every system's `poll` takes
LABEL_BYTES = 56

_HEADER = struct.Struct(f"<Q{LABEL_BYTES}s")
_JOINED_BYTES = 1 << 14  # a payload this small is copied, to go in one packet with its header
_KEPT_BYTES = 1 << 26  # of room for the next payload: fresh pages cost more than receiving does
_TOKEN_BYTES = 32  # of a challenge, and of a proof
_SECONDS_TO_PROVE = 30
_MOST_UNPROVEN = 512  # beyond this the oldest is dropped, so idle connections cannot block a job

# Unlike epoll, these take no system call to set up, and share nothing with a forked child.
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)
_OPEN: WeakSet[socket.socket] = WeakSet()


class Message(NamedTuple):
    label: str
    payload: memoryview


class WrongSecret(ConnectionError):
    pass


def new_secret() -> str:
    return secrets.token_hex(_TOKEN_BYTES)


def time_limit(seconds: float) -> float:
    """Return a user's timeout as one that can be waited for. 0 means no limit."""
    return min(seconds or FOREVER, FOREVER)


def wait(readers: Iterable[Any], writers: Iterable[Any], seconds: float) -> list[Any]:
    """Return those that are ready, or none once the time is up."""
    events = dict.fromkeys(readers, selectors.EVENT_READ)
    for writer in writers:
        events[writer] = events.get(writer, 0) | selectors.EVENT_WRITE
    with _Selector() as selector:
        for each, mask in events.items():
            selector.register(each, mask)
        return [key.fileobj for key, _ in selector.select(max(seconds, 0))]


class Link:
    """A proven connection. Only `send` and `receive` wait. A broken one raises `OSError`."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket = connection
        self.local_host: str = connection.getsockname()[0]
        self._unsent: deque[memoryview] = deque()
        self._header = memoryview(bytearray(_HEADER.size))
        self._unfilled, self._buffer = self._header, memoryview(b"")
        self._message: Message | None = None  # once its header has been read

    def fileno(self) -> int:
        return self._socket.fileno()

    def post(self, label: str, payload: Payload) -> None:
        """Queue a message for `flush`, until when the payload must not change."""
        if len(payload) > MAX_MESSAGE_BYTES:
            raise XGBoostError(
                f"A message between workers may have {MAX_MESSAGE_BYTES:,} bytes, and this one "
                f"would have {len(payload):,}."
            )
        header = _HEADER.pack(len(payload), label.encode())
        parts = [header + payload] if len(payload) <= _JOINED_BYTES else [header, payload]
        self._unsent.extend(map(memoryview, parts))

    def flush(self) -> bool:
        """Send what the system will take now. Return whether that was all."""
        unsent = self._unsent
        try:
            while unsent:
                unsent[0] = unsent[0][self._socket.send(unsent[0]) :]
                if not unsent[0]:
                    unsent.popleft()
        except BlockingIOError:
            return False
        return True

    def poll(self) -> Message | None:
        """Read what has arrived, and return the next message if it is whole.

        Its payload holds only until the next call.
        """
        try:
            if self._message is None:
                self._fill()
                length, label = _HEADER.unpack(self._header)
                if length > MAX_MESSAGE_BYTES:
                    raise ConnectionError(f"a message of {length:,} bytes is over the limit")
                self._unfilled = self._room_for(length)
                self._message = Message(label.rstrip(b"\0").decode("latin-1"), self._unfilled)
            self._fill()
        except BlockingIOError:
            return None
        message, self._message, self._unfilled = self._message, None, self._header
        return message

    def _room_for(self, length: int) -> memoryview:
        if length <= len(self._buffer):
            return self._buffer[:length]
        room = np.empty(length, np.uint8).data
        self._buffer = room if length <= _KEPT_BYTES else self._buffer
        return room

    def _fill(self) -> None:
        while self._unfilled:
            if not (count := self._socket.recv_into(self._unfilled)):
                raise ConnectionError("the connection was closed")
            self._unfilled = self._unfilled[count:]

    def send(self, label: str, payload: Payload, seconds: float) -> None:
        self.post(label, payload)
        while not self.flush():
            if not wait([], [self], seconds):
                raise TimeoutError("timed out")

    def receive(self, seconds: float) -> Message | None:
        """Return None if nothing arrives for so long."""
        while (message := self.poll()) is None and wait([self], [], seconds):
            pass
        return message

    def interrupt(self) -> None:
        """Break the connection from any thread, which wakes one that waits on it."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._socket.close()


def dial(address: Address, secret: str, seconds: float) -> Link:
    connection = _tracked(socket.create_connection(address, seconds))
    try:
        with connection.makefile("rb", buffering=_TOKEN_BYTES) as stream:
            theirs, ours = stream.read(_TOKEN_BYTES), secrets.token_bytes(_TOKEN_BYTES)
            if len(theirs) < _TOKEN_BYTES:
                raise ConnectionError("the connection was closed")
            connection.sendall(ours + _proof(secret, b"dialler", theirs + ours))
            answer = stream.read(_TOKEN_BYTES)
        if not hmac.compare_digest(answer, _proof(secret, b"listener", theirs + ours)):
            raise WrongSecret("it does not have the same secret")
        return Link(connection)
    except BaseException:
        connection.close()
        raise


class _Challenge(NamedTuple):
    token: bytes
    deadline: float
    answer: bytearray  # so far


class Listener:
    """Listens at one address, and lets in only those who prove the secret. It never waits."""

    def __init__(self, host: str, port: int, secret: str) -> None:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        self._socket = _tracked(socket.create_server(address, family=family, backlog=4096))
        self._socket.setblocking(False)
        self.address: Address = self._socket.getsockname()[:2]
        self._secret = secret
        self._unproven: dict[socket.socket, _Challenge] = {}

    @property
    def sockets(self) -> list[socket.socket]:
        """Those to wait on before `admit`; none once it is closed."""
        return [self._socket, *self._unproven] if self._socket.fileno() >= 0 else []

    def admit(self, ready: list[Any]) -> list[Link]:
        """Go on with the handshakes that are ready, and return the links that they complete."""
        links = []
        for connection in [each for each in ready if each in self._unproven]:
            try:
                links += self._hear(connection)
            except OSError:
                self._drop(connection)
        if self._socket in ready:
            with suppress(OSError):
                self._challenge(_tracked(self._socket.accept()[0]))
        for connection, challenge in list(self._unproven.items()):
            if challenge.deadline < time.monotonic() or len(self._unproven) > _MOST_UNPROVEN:
                self._drop(connection)
        return links

    def _challenge(self, connection: socket.socket) -> None:
        token, deadline = secrets.token_bytes(_TOKEN_BYTES), time.monotonic() + _SECONDS_TO_PROVE
        self._unproven[connection] = _Challenge(token, deadline, bytearray())
        connection.setblocking(False)
        connection.sendall(token)

    def _hear(self, connection: socket.socket) -> list[Link]:
        token, _, answer = self._unproven[connection]
        if not (part := connection.recv(2 * _TOKEN_BYTES - len(answer))):
            raise ConnectionError
        answer += part
        if len(answer) < 2 * _TOKEN_BYTES:
            return []
        both = token + answer[:_TOKEN_BYTES]
        if not hmac.compare_digest(answer[_TOKEN_BYTES:], _proof(self._secret, b"dialler", both)):
            raise WrongSecret
        connection.sendall(_proof(self._secret, b"listener", both))
        link = Link(connection)
        del self._unproven[connection]
        return [link]

    def _drop(self, connection: socket.socket) -> None:
        del self._unproven[connection]
        connection.close()

    def close(self) -> None:
        for connection in list(self._unproven):
            self._drop(connection)
        self._socket.close()


def _proof(secret: str, role: bytes, challenges: bytes) -> bytes:
    return hmac.digest(secret.encode(), b"lumenboost " + role + challenges, "sha256")


def _tracked(connection: socket.socket) -> socket.socket:
    _OPEN.add(connection)
    return connection


def _close_inherited() -> None:
    """A forked child's copies would keep ports open, and hide its parent's death."""
    for connection in list(_OPEN):
        connection.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_inherited)
