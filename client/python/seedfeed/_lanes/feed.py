"""The trainer's end of one lane: its requests, and the replies that wait for their turn."""

import pickle
from collections import deque
from typing import NamedTuple

from seedfeed import _core
from seedfeed._engines.engine import Engine
from seedfeed._lanes.messages import BATCH, BEHIND, MISSING, Mark, Opening, Plan, Reply
from seedfeed._worker.faults import from_signal_handler

# A lane is given up when its worker has died three times on the batch that follows a long replay,
# or this many times elsewhere in the replay.
_MOST_SETBACKS = 20
_SETBACKS_FOR_DEATH_ON_BATCH = 7


class Arrival(NamedTuple):
    mark: Mark  # Where the lane stands after it.
    reply: Reply | Exception


class Feed:
    """An interrupt may come anywhere here. At worst it loses a reply, which is then made again."""

    def __init__(self, engine: Engine, plan: Plan, token: int, lane: int, mark: Mark) -> None:
        self.lane = lane
        self.mark = mark  # Where the lane stands before the first of the arrivals.
        self.arrivals: deque[Arrival] = deque()
        self.pending: deque[_core.Request] = deque()
        # This is true if the host has the lane, or will have it once it has read the requests.
        self.is_open = False
        self.replayed = 0  # The batch that a replay has reached.
        self._engine, self._plan, self._token = engine, plan, token
        self._setbacks = 0

    @property
    def latest(self) -> Mark:
        return self.arrivals[-1].mark if self.arrivals else self.mark

    @property
    def has_stopped(self) -> bool:
        return self.latest.ended or bool(
            self.arrivals and isinstance(self.arrivals[-1].reply, Exception)
        )

    @property
    def must_replay(self) -> bool:
        return not self.is_open and self.latest.batches > 0 and not self.has_stopped

    def request(self, position: int, splits: bool | None) -> _core.Request:
        """Returns a request for one more batch. The caller submits it."""
        mark, opening = self.latest, b""
        if not self.is_open:
            opening = pickle.dumps(Opening(self._plan, mark, splits))
            self.is_open = mark.batches == 0
        sample = self.lane, mark.batches + len(self.pending)
        step = _core.Step((self._token, self._plan.epoch, position), 1, [sample], opening)
        self.pending.append(request := _core.new_request(step, False))
        return request

    def receive(self) -> None:
        """Waits for the answer to the oldest request."""
        before = self.latest
        try:
            reply = Reply(*self._engine.take(self.pending[0])[0])
        except _core.NotPending:
            reply = Reply(MISSING)
        except Exception as error:
            if from_signal_handler(error):
                raise
            return self._stop(Arrival(before, error))
        self.pending.popleft()
        if reply.kind == BEHIND:
            return self._note_progress(reply.batches, before)
        if reply.kind == BATCH and reply.batches == before.batches + 1:
            mark = Mark(reply.batches, reply.digest, reply.checkpoint or before.checkpoint)
            self.arrivals.append(Arrival(mark, reply))
            self.is_open, self.replayed, self._setbacks = True, 0, 0
        elif reply.kind in (BATCH, MISSING) or reply.batches > before.batches:
            self.close()
        else:
            self._stop(Arrival(before._replace(ended=True), reply))

    def _note_progress(self, replayed: int, mark: Mark) -> None:
        if replayed <= self.replayed:
            on_batch = self.replayed == mark.batches
            self._setbacks += _SETBACKS_FOR_DEATH_ON_BATCH if on_batch else 1
        self.replayed = replayed
        if self._setbacks >= _MOST_SETBACKS:
            self._setbacks = 0
            error = _core.Error(
                f"gave up on batch {mark.batches} of lane {self.lane}: its worker has died again "
                "and again while making it or replaying the lane, as the daemon's log shows"
            )
            self._stop(Arrival(mark, error))

    def _stop(self, arrival: Arrival) -> None:
        self.close()
        self.arrivals.append(arrival)

    def close(self) -> None:
        """Drops the pending requests. The next one opens the lane again."""
        self.is_open, self.replayed = False, 0
        while self.pending:
            self._engine.drop(self.pending[-1])
            self.pending.pop()
