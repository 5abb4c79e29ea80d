"""Sending the last events of a `multiprocessing` child.

A forked child runs no `atexit` function, and leaving `with Pool()` ends its workers by SIGTERM.
"""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable

# The parent waits for a child that it has terminated, so this is shorter than the wait at a normal exit.
TERMINATE_TIMEOUT = 2.0


class ChildExit:
    """`send_rest` sends what is buffered, and returns within the seconds that it is given."""

    def __init__(self, send_rest: Callable[[float], None], timeout: float) -> None:
        self._send_rest, self._timeout = send_rest, timeout
        self._at_exit = self._at_sigterm = False
        self._pipe: tuple[int, int] | None = None

    def prepare(self) -> None:
        """Does nothing outside a child. Called at each use of a client, so other children are left alone."""
        process = sys.modules.get("multiprocessing.process")
        if self._at_sigterm or process is None or process.parent_process() is None:
            return
        if not self._at_exit:
            from multiprocessing.util import Finalize

            self._at_exit = True
            # Last of all, after the child's own children and queues.
            Finalize(None, self._send_rest, (self._timeout,), exitpriority=-1000)
        if threading.current_thread() is threading.main_thread():
            self._at_sigterm = True
            if os.name == "posix" and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
                self._handle_sigterm()

    def forked(self) -> None:
        """A signal to the new process must not reach its parent's pipe."""
        self._at_exit = self._at_sigterm = False
        if signal.getsignal(signal.SIGTERM) == self._terminate:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if self._pipe and (other := signal.set_wakeup_fd(-1)) != self._pipe[1]:
            signal.set_wakeup_fd(other)
        self._pipe = None

    def _handle_sigterm(self) -> None:
        signal.signal(signal.SIGTERM, self._terminate)
        if (other := signal.set_wakeup_fd(-1)) != -1:
            # An event loop owns it, and wakes the main thread.
            signal.set_wakeup_fd(other)
            return
        self._pipe = reader, writer = os.pipe()
        os.set_blocking(writer, False)
        signal.set_wakeup_fd(writer)
        threading.Thread(target=self._ensure_end, args=(reader,), name="metamesh-exit", daemon=True).start()

    def _terminate(self, *_: object) -> None:
        # From here on, a second SIGTERM ends the process at once.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        self._send_rest(TERMINATE_TIMEOUT)
        os.kill(os.getpid(), signal.SIGTERM)

    def _ensure_end(self, reader: int) -> None:
        """Python runs a handler only between the main thread's bytecodes, and that thread may be blocked."""
        while signals := os.read(reader, 64):
            if signal.SIGTERM in signals and signal.getsignal(signal.SIGTERM) == self._terminate:
                self._send_rest(TERMINATE_TIMEOUT)
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
                time.sleep(TERMINATE_TIMEOUT)
                os.kill(os.getpid(), signal.SIGKILL)
