"""Selects the worker pool for a job: threads, local processes or a user's executor."""

from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import closing, contextmanager

from abstraction.utils.parallel import WorkerPool, get_worker_count, open_thread_pool
from abstraction.utils.signals import unwind_on_sigterm


@contextmanager
def open_worker_pool(
    compiled: bool, workers: int | None, executor: Executor | None
) -> Iterator[WorkerPool]:
    """Yield the user's executor, threads for compiled work, or processes for Python code."""
    count = get_worker_count(workers)
    if isinstance(executor, ThreadPoolExecutor):
        yield WorkerPool(executor, max(count, executor._max_workers))
    elif executor is None and (compiled or count == 1):
        with open_thread_pool(count) as pool:
            yield pool
    else:
        from abstraction.utils import remote

        if executor is not None:
            yield remote.wrap_executor(executor, count)
        else:
            with unwind_on_sigterm(), closing(remote.ProcessPool(count)) as pool:
                yield pool
