"""Worker pools in other processes: those of a user's executor, or local ones for Python code."""

import os
import pickle
import signal
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from functools import partial
from typing import Any

import cloudpickle
import psutil

from abstraction.utils.parallel import PREFETCH_TASK_COUNT, WorkerPool, resolve_future

PROCESS_START_DELAY_SECONDS = 0.5  # shorter jobs are finished before a process has started
MIN_REMAINING_SECONDS = 2.0
PARENT_POLL_SECONDS = 0.5

_unpickled: dict[str, Callable[..., Any]] = {}  # in a worker: the function that it ran last


class PickledFunction:
    """A function that any pickler can send, even if it is a lambda or references one."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.identifier = uuid.uuid4().hex
        self.pickled = cloudpickle.dumps(function)

    def __call__(self, *arguments: object) -> Any:
        function = _unpickled.get(self.identifier)
        if function is None:
            _unpickled.clear()
            _unpickled[self.identifier] = function = pickle.loads(self.pickled)
        return function(*arguments)


class RemotePool(WorkerPool):
    """Sends each function as a `PickledFunction`."""

    _last_sent: tuple[Callable[..., Any], PickledFunction] | None = None

    def map[R](self, function: Callable[..., R], tasks: Iterable[tuple]) -> Iterator[R]:
        return super().map(self._pickle(function), tasks)

    def _pickle(self, function: Callable[..., Any]) -> PickledFunction:
        if self._last_sent is None or self._last_sent[0] != function:
            self._last_sent = function, PickledFunction(function)
        return self._last_sent[1]


class ProcessPool(RemotePool):
    """This process and, once the job has run for a while, one more for each other core.

    They are loky's, which need no `if __name__ == "__main__"` in the user's script.
    """

    def __init__(self, count: int) -> None:
        super().__init__(None, count)
        self._start_time = time.monotonic()
        self._last_task_seconds = 0.0
        self._warm_up_tasks: list[Future[Any]] = []
        self._earlier_threads = set(threading.enumerate())

    def map[R](self, function: Callable[..., R], tasks: Iterable[tuple]) -> Iterator[R]:
        queued = deque(tasks)
        pending = deque[Future[R]]()
        while queued or pending:
            is_full = len(pending) > 2 * PREFETCH_TASK_COUNT * self.count
            if not queued or is_full or (pending and pending[0].done()):
                yield pending.popleft().result()
                continue
            task = queued.popleft()
            task_start_time = time.monotonic()
            # The last tasks are divided evenly, so that this process waits for no long queue.
            ready_count = sum(future.done() for future in self._warm_up_tasks)
            capacity = min(PREFETCH_TASK_COUNT, len(queued)) * ready_count
            if self.executor and sum(not future.done() for future in pending) < capacity:
                pending.append(self.executor.submit(self._pickle(function), *task))
                continue
            # An exception is queued too, so that it is the same for any number of workers.
            pending.append(resolve_future(Future(), partial(function, *task)))
            if self.executor is None and self._is_long_job(task_start_time, len(queued)):
                self._start_processes(self._pickle(function), task)

    def close(self) -> None:
        executor: Any = self.executor
        if executor is not None:
            executor.shutdown(kill_workers=True)
            # loky's feeder frees semaphores as it ends. An exit meanwhile warns that they leaked.
            for thread in set(threading.enumerate()) - self._earlier_threads:
                if thread.name == "QueueFeederThread":
                    thread.join(timeout=1)

    def _is_long_job(self, task_start_time: float, queued_count: int) -> bool:
        """Return whether the time so far, or the estimated rest, justifies more processes."""
        # The first task may compile, so the estimate uses the shorter of the last two.
        previous = self._last_task_seconds
        self._last_task_seconds = time.monotonic() - task_start_time
        remaining = queued_count * min(previous, self._last_task_seconds)
        has_run_long = task_start_time - self._start_time > PROCESS_START_DELAY_SECONDS
        return queued_count > 0 and (has_run_long or remaining > MIN_REMAINING_SECONDS)

    def _start_processes(self, function: PickledFunction, task: tuple) -> None:
        from loky import ProcessPoolExecutor

        self.executor = executor = ProcessPoolExecutor(
            self.count - 1, initializer=_initialize_worker, initargs=(os.getpid(),)
        )
        self._warm_up_tasks = [executor.submit(function, *task) for _ in range(self.count - 1)]


def wrap_executor(executor: Any, count: int) -> RemotePool:
    """Return a pool on `executor`: a `concurrent.futures.Executor`, or a Dask client."""
    if hasattr(executor, "get_executor"):
        executor = executor.get_executor(pure=False)
    if not isinstance(executor, Executor):
        raise TypeError(f"executor must be a concurrent.futures.Executor, not {executor!r}")
    client = getattr(executor, "_client", None)
    size = sum(client.nthreads().values()) if client else getattr(executor, "_max_workers", 0)
    return RemotePool(executor, max(size, count))


def _initialize_worker(parent_id: int) -> None:
    """Leave Ctrl-C to the parent, and exit when that has ended, by whatever signal."""

    def exit_with_parent() -> None:
        while any(parent.pid == parent_id for parent in psutil.Process().parents()):
            time.sleep(PARENT_POLL_SECONDS)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()
