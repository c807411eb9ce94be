"""The command line's streams: its reply, and its progress on a terminal."""

from __future__ import annotations

import json
import os
import shutil
import signal
import sys
import threading
import time
from collections.abc import Callable
from concurrent import futures
from dataclasses import dataclass, field
from typing import Any, TextIO, TypeVar

from maxentdsl.errors import WARNING, Infeasible, MaxentError
from maxentdsl.results.text import printable

EXIT = {"error": 2, "infeasible": 3, "unbounded": 3, "inaccurate": 4}  # any other status is a success
TICK, NOTICEABLE = 0.1, 1.0  # seconds
Result = TypeVar("Result")


@dataclass
class Reply:
    """What a command has to say, in both of its forms. A command that fails keeps the warnings that it has so far."""

    as_json: bool
    status: str = "ok"
    text: str = ""
    table: bytes | None = None  # a CSV file, in place of the text
    fields: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def fail(self, error: MaxentError) -> None:
        self.status, self.text, self.table = error.status, f"{error.status}: {error}", None
        self.fields = {"message": str(error)}
        self.warnings = self.warnings or [note.removeprefix(WARNING) for note in getattr(error, "__notes__", ())]
        if error.span:
            self.fields |= {"line": error.line, "column": error.column}
        if isinstance(error, Infeasible):
            self.fields["conflict"] = error.conflict

    def emit(self) -> int:
        """Prints the reply, and gives the exit code."""
        code, notes = EXIT.get(self.status, 0), [WARNING + text for text in self.warnings]
        output: str | bytes = ""
        if self.as_json:
            fields = {"status": self.status, "warnings": self.warnings, **self.fields}
            output, notes = json.dumps(fields, allow_nan=False) + "\n", []
        elif code:
            notes.append(self.text)
        elif self.table is None:
            output = printable(self.text) + "\n"
        else:
            output = printable(self.table.decode("utf-8-sig")) if sys.stdout.isatty() else self.table
        if failure := send(sys.stdout, output):
            code, notes = EXIT["error"], [*notes, f"error: cannot write to standard output: {failure}"]
        send(sys.stderr, "".join(f"{printable(note)}\n" for note in notes))
        return code


def send(stream: TextIO, output: str | bytes) -> str | None:
    """Why the stream did not take the output. A reader that leaves early, as `head` does, is no failure."""
    try:
        if isinstance(output, bytes):
            stream.buffer.write(output)
        else:
            stream.write(output)
        stream.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())  # Python flushes once more as it exits
        return None if isinstance(error, BrokenPipeError) else error.strerror
    return None


@dataclass
class Progress:
    """One line on a terminal that says what is being done, from the moment the wait is noticeable."""

    started: float = field(default_factory=time.monotonic)
    line: str = ""
    status: str = ""

    def say(self, status: str) -> None:
        self.status = status
        if threading.current_thread() is threading.main_thread():
            self.draw()

    def draw(self) -> None:
        elapsed = time.monotonic() - self.started
        line = f"{elapsed:.0f} s: {printable(self.status)}"[: shutil.get_terminal_size().columns - 1]
        if elapsed > NOTICEABLE and line != self.line and sys.stderr.isatty():
            self.line = line
            send(sys.stderr, f"\r\x1b[K{line}")

    def clear(self) -> None:
        if self.line:
            send(sys.stderr, "\r\x1b[K")

    def wait(self, status: str, work: Callable[[], Result]) -> Result:
        """Works in another thread, so that this one hears Ctrl-C even while compiled code runs."""
        self.status, handler = status, signal.getsignal(signal.SIGINT)
        pool = futures.ThreadPoolExecutor(1)
        future = pool.submit(work)
        pool.shutdown(wait=False)  # a `with` block would wait for the work after Ctrl-C
        while futures.wait([future], TICK).not_done:
            if threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGINT, handler)  # SCS takes the signal for itself
            self.draw()
        return future.result()
