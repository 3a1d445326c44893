"""The list of checks, and how they run programs on the host and in the guest."""

import itertools
import os
import shlex
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[3]
BUILD = Path(os.environ["QEDR_BUILD"])
RELEASE = BUILD / "release"
PROGRAMS = BUILD / "vm/bin"
CARD_LOG = BUILD / "vm/card.log"
PROGRAM_SECONDS = 300
# The time that the guest gets to report that a program has run out of its own.
GRACE_SECONDS = 30

Word = str | int | Path


class Failure(Exception):
    """A check has found a fault."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise Failure(message)


@dataclass(frozen=True)
class Check:
    name: str
    run: Callable[[], str | None]  # may return a remark for the report
    is_short: bool
    guest: str = "roce"  # as tests/vm/boot names it


CHECKS: list[Check] = []


def add(
    name: str, function: Callable[..., str | None], *arguments: object, short: bool = False, guest: str = "roce"
) -> None:
    CHECKS.append(Check(name, partial(function, *arguments), short, guest))


@dataclass(frozen=True)
class Place:
    """Where a program runs, and the words that go before it."""

    is_guest: bool
    prefix: tuple[Word, ...] = ()

    def under(self, *words: Word) -> "Place":
        return replace(self, prefix=self.prefix + words)

    @contextmanager
    def start(self, *words: Word, seconds: int = PROGRAM_SECONDS) -> Iterator["Process"]:
        command = [str(word) for word in ("timeout", "-k", 1, seconds, *self.prefix, *words)]
        launcher = [str(PROJECT / "tests/vm/in-guest")] if self.is_guest else []
        with tempfile.NamedTemporaryFile() as log:
            child = subprocess.Popen(launcher + command, stdout=log, stderr=log, start_new_session=True)
            try:
                yield Process(shlex.join(command), child, Path(log.name), seconds + GRACE_SECONDS)
            finally:
                if child.poll() is None:
                    os.killpg(child.pid, signal.SIGKILL)
                    child.wait()

    def run(self, *words: Word, seconds: int = PROGRAM_SECONDS) -> str:
        """Returns the output of a program that must succeed."""
        with self.start(*words, seconds=seconds) as process:
            return process.finish()

    def is_listening(self, port: int) -> bool:
        return f":{port:04X} " in Place(self.is_guest).run("cat", "/proc/net/tcp", "/proc/net/tcp6")


HOST = Place(is_guest=False)
GUEST = Place(is_guest=True)


@dataclass(frozen=True)
class Process:
    command: str
    child: subprocess.Popen[bytes]
    log: Path
    seconds: int

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def status(self) -> int:
        try:
            return self.child.wait(self.seconds)
        except subprocess.TimeoutExpired:
            raise Failure(f"the guest has stopped answering\n{self}") from None

    def finish(self) -> str:
        require(self.status() == 0, str(self))
        return self.output()

    def __str__(self) -> str:
        return f"$ {self.command}\n{self.output()}[status {self.child.returncode}]"


@dataclass(frozen=True)
class Side:
    """One of two programs that meet over TCP. It takes `-p PORT`, and a client then an address."""

    place: Place
    words: Sequence[Word]


ports = itertools.count(20000)


@contextmanager
def start_pair(server: Side, client: Side, address: str) -> Iterator[tuple[Process, Process]]:
    port = next(ports)
    with server.place.start(*server.words, "-p", port) as first:
        while not server.place.is_listening(port):
            require(first.child.poll() is None, f"the server never listened\n{first}")
            time.sleep(0.1)
        with client.place.start(*client.words, "-p", port, address) as second:
            yield first, second


def run_pair(server: Side, client: Side, sign: str, address: str = "127.0.0.1") -> list[str]:
    """Both programs must succeed, and print `sign`. Returns their outputs."""
    with start_pair(server, client, address) as pair:
        return finish_pair(pair, sign)


def finish_pair(pair: Sequence[Process], sign: str) -> list[str]:
    # Once one has failed, the other may wait for ever.
    deadline = time.monotonic() + pair[1].seconds
    while time.monotonic() < deadline:
        statuses = [process.child.poll() for process in pair]
        if any(statuses) or None not in statuses:
            break
        time.sleep(0.05)
    outputs = [process.output() for process in pair]
    require(statuses == [0, 0] and all(sign in output for output in outputs), f"{pair[0]}\n{pair[1]}")
    return outputs
