"""Worker pools that map a function over tasks in order."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager

from abstraction.utils.validation import validate_int

PREFETCH_TASK_COUNT = 3  # for each worker


def get_worker_count(workers: int | None) -> int:
    """Return `workers`, or the number of cores that this process may use."""
    if workers is not None:
        return validate_int("workers", workers, minimum=1)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class WorkerPool:
    """Runs tasks on `executor`, or in the calling thread if that is None."""

    def __init__(self, executor: Executor | None, count: int) -> None:
        self.executor = executor
        self.count = count

    def map[R](self, function: Callable[..., R], tasks: Iterable[tuple]) -> Iterator[R]:
        """Yield results in order. Few tasks are submitted ahead, so that cancelling is quick."""
        if self.executor is None:
            yield from (function(*task) for task in tasks)
            return
        pending = deque[Future[R]]()
        try:
            for task in tasks:
                pending.append(self.executor.submit(function, *task))
                if len(pending) > PREFETCH_TASK_COUNT * self.count:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            for future in pending:
                future.cancel()


def resolve_future[R](future: Future[R], function: Callable[[], R]) -> Future[R]:
    """Set the result or the exception of `future` by calling `function`."""
    try:
        future.set_result(function())
    except Exception as error:
        future.set_exception(error)
    return future


def run_interruptible[R](function: Callable[[], R]) -> R:
    """Call foreign code that releases the GIL. Ctrl-C returns at once, and leaves it running."""
    future = Future[R]()
    threading.Thread(target=resolve_future, args=(future, function), daemon=True).start()
    return future.result()


@contextmanager
def open_thread_pool(workers: int | None = None) -> Iterator[WorkerPool]:
    """Yield a pool of threads, for compiled functions that release the GIL."""
    count = get_worker_count(workers)
    if count == 1:
        yield WorkerPool(None, 1)
        return
    executor = ThreadPoolExecutor(count)
    try:
        yield WorkerPool(executor, count)
    finally:
        executor.shutdown(cancel_futures=True)
