"""The priority queue in front of the model, which batches the turns of all requests and streams."""

import itertools
import queue
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import NamedTuple

from speechbrain_ser.audio.recording import SAMPLE_RATE
from speechbrain_ser.inference.stages import PendingTurn

# Costs are in seconds of audio.
TARGET_BATCH_COST = 12  # large enough for efficient matrix products, and small enough not to delay a live turn
TURN_OVERHEAD_COST = 0.2
EMA_DECAY = 0.9  # of the moving averages from which the model's speed is estimated

type BatchClassifier = Callable[[list[PendingTurn]], list[PendingTurn]]


class _QueueItem(NamedTuple):
    """A queued turn. Items are ordered by `deadline`, then by the unique `sequence_number`."""

    deadline: float
    sequence_number: int
    turn: PendingTurn
    cost: float
    is_live: bool
    future: Future[PendingTurn]


class Batcher:
    """Classifies the submitted turns in batches, on one worker thread.

    Arguments
    ---------
    classify_batch : BatchClassifier
        Returns its turns in the same order, with their predictions.
    priority_timeout : float
        Live turns have priority over other turns until those have waited this many seconds.
    """

    def __init__(self, classify_batch: BatchClassifier, priority_timeout: float) -> None:
        self._classify_batch = classify_batch
        self._priority_timeout = priority_timeout
        self._queue = queue.PriorityQueue[_QueueItem]()
        self._sequence_numbers = itertools.count()
        self._lock = threading.Lock()
        self._queued_live_cost = 0.0
        self._queued_upload_cost = 0.0
        self._average_elapsed_seconds = 0.0
        self._average_cost = 1e-9
        threading.Thread(target=self._run_worker, daemon=True).start()

    def estimate_delay(self, is_live: bool = False) -> float:
        """Return the queueing delay of a new turn, in seconds. If `is_live`, it waits only for other live turns."""
        queued_cost = self._queued_live_cost
        if not is_live:
            queued_cost += self._queued_upload_cost
        return queued_cost * self._average_elapsed_seconds / self._average_cost

    def record_speed(self, elapsed_seconds: float, cost: float) -> None:
        """Update the speed estimate with a batch of `cost` seconds of audio that took `elapsed_seconds`."""
        self._average_cost = EMA_DECAY * self._average_cost + cost
        self._average_elapsed_seconds = EMA_DECAY * self._average_elapsed_seconds + elapsed_seconds

    @contextmanager
    def measure_speed(self, cost: float) -> Iterator[None]:
        """Time the block, which processes `cost` seconds of audio, and update the speed estimate."""
        start_time = time.monotonic()
        yield
        self.record_speed(time.monotonic() - start_time, cost)

    def submit_turn(self, turn: PendingTurn, is_live: bool = False) -> Future[PendingTurn]:
        """Queue `turn`, with priority if `is_live`, and return a future of the turn with its prediction."""
        deadline = time.monotonic()
        if not is_live:
            deadline += self._priority_timeout
        future = Future[PendingTurn]()
        future.set_running_or_notify_cancel()  # a disconnecting client must not cancel it while the worker holds it
        cost = TURN_OVERHEAD_COST + len(turn.samples) / SAMPLE_RATE
        self._add_queued_cost(cost, is_live)
        self._queue.put(_QueueItem(deadline, next(self._sequence_numbers), turn, cost, is_live, future))
        return future

    def _add_queued_cost(self, cost: float, is_live: bool) -> None:
        with self._lock:
            if is_live:
                self._queued_live_cost += cost
            else:
                self._queued_upload_cost += cost

    def _run_worker(self) -> None:
        while True:
            # The batch is not bound to a local variable, so that no audio stays referenced while the worker is idle.
            self._process_batch(self._dequeue_batch())

    def _dequeue_batch(self) -> list[_QueueItem]:
        """Wait for one item, then add queued items until the batch reaches `TARGET_BATCH_COST`."""
        batch = [self._queue.get()]
        while not self._queue.empty() and sum(item.cost for item in batch) < TARGET_BATCH_COST:
            batch.append(self._queue.get())
        return batch

    def _process_batch(self, batch: list[_QueueItem]) -> None:
        try:
            with self.measure_speed(sum(item.cost for item in batch)):
                classified_turns = self._classify_batch([item.turn for item in batch])
            for item, turn in zip(batch, classified_turns, strict=True):
                item.future.set_result(turn)
        except Exception as error:
            for item in batch:
                item.future.set_exception(error)
        for item in batch:
            self._add_queued_cost(-item.cost, item.is_live)
