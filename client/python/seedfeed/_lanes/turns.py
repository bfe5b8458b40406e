"""Takes a batch from each of a rank's unfinished lanes in turn, through one epoch."""

from itertools import count

from seedfeed._engines.engine import Engine
from seedfeed._lanes.display import ReplayDisplay
from seedfeed._lanes.feed import Arrival, Feed
from seedfeed._lanes.messages import BATCH, Mark, Plan, Reply
from seedfeed._lanes.notices import Notices
from seedfeed._lanes.place import Place, Ranks, batches_before
from seedfeed._orders.order import Cursor, OrderSpec

_tokens = count(1)
_PLACES_KEPT = 3  # The trainer is at most two steps behind, when batches are read ahead.


class Turns:
    """Starts at `place`. A batch from further on is reached by passing over those before it.

    `length` is the position at which the epoch ends, if it does not end with the lanes.
    """

    own_start = None  # The driver asks a pass for its sampler's state, and here there is none.

    def __init__(
        self, plan: Plan, ranks: Ranks, place: Place, length: int | None, notices: Notices
    ) -> None:
        self.plan, self.ranks, self.length = plan, ranks, length
        self._notices = notices
        self._place = place
        self._places = {place.position: place}  # These are the places after the latest batches.
        self._engine: Engine | None = None
        self._feeds: list[Feed] = []
        self._ahead = 0  # The place among the feeds of the next one to be asked for a batch.

    def place_at(self, position: int) -> Place | None:
        return self._places.get(position)

    def attach(self, engine: Engine | None) -> None:
        """Goes on with another engine, or with none. Its lanes will be replayed."""
        self._engine, self._feeds = engine, []

    def drop_requests(self) -> None:
        feeds, self._feeds = self._feeds, []
        for feed in feeds:
            feed.close()

    def lane_before(self, position: int) -> int:
        """Returns the lane whose batch ends at a position that has just been reached."""
        place = self._places[position]
        return place.lanes[place.turn - 1]

    def _rewind(self, position: int) -> None:
        self.drop_requests()
        self._place = self._places.get(position, self._place)
        self._places = {at: it for at, it in self._places.items() if at <= position}

    def cut_anew(self, cursor: Cursor, spec: OrderSpec) -> None:
        """Makes the batches from a cursor on have the spec's size."""
        self._rewind(cursor[2])
        self.plan = resized(self.plan, self._place, spec.batching.size or 1)

    def take(self, position: int) -> tuple[Reply, int] | None:
        """Returns the reply that has the batch at a position, and the position after it."""
        if (arrival := self._due(position)) is None:
            return None
        assert isinstance(arrival.reply, Reply)
        self._hand_over(arrival.mark)
        return arrival.reply, self._place.position

    def ends_at(self, position: int) -> bool:
        if self.length is not None:
            return position >= self.length
        if position < self._place.position or self._engine is None:
            return False
        return self._due(position, peeking=True) is None

    def _due(self, position: int, peeking: bool = False) -> Arrival | None:
        if self.length is not None and position >= self.length:
            return None
        if position < self._place.position:  # The trainer has lost a batch to an interrupt.
            self._rewind(position)
        if position > self._place.position:
            with ReplayDisplay() as display:
                while position > self._place.position and (arrival := self._next_arrival()):
                    self._hand_over(arrival.mark)
                    display.show(self._place.position, position)
        return self._next_arrival(peeking)

    def _hand_over(self, mark: Mark) -> None:
        place = self._place
        after = place.with_mark(mark, self.ranks.stride)
        if self.length is not None and after.position > self.length:
            after = after._replace(position=self.length)
        self._places[after.position] = self._place = after
        if len(self._places) > _PLACES_KEPT:
            del self._places[min(self._places)]
        self._settle(place.turn)
        self._ask_ahead()

    def _settle(self, turn: int) -> None:
        """Takes from a feed whatever the place has moved past."""
        feed, mark = self._feeds[turn], self._place.marks[turn]
        feed.mark = mark
        first = feed.arrivals[0] if feed.arrivals else None
        if first and first.mark is mark and isinstance(first.reply, Reply):
            feed.arrivals.popleft()

    def _next_arrival(self, peeking: bool = False) -> Arrival | None:
        """Waits for the next batch, and leaves it where it is. Returns None at the epoch's end."""
        if not self._feeds:
            self._make_feeds()
        while not all(mark.ended for mark in self._place.marks):
            place = self._place
            if (mark := place.marks[place.turn]).ended:
                self._place = place.with_mark(mark, 0)
                continue
            self._settle(place.turn)
            feed = self._feeds[place.turn]
            while not feed.arrivals:
                self._wait_for(feed)
            arrival = feed.arrivals[0]
            if isinstance(reply := arrival.reply, Exception):
                if peeking:
                    return arrival
                feed.arrivals.clear()
                raise reply
            if reply.facts:
                self._learn(feed.lane, reply)
            if reply.kind == BATCH:
                return arrival
            self._notices.lane_ended(feed.lane, self._place)
            self._place = self._place.with_mark(arrival.mark, 0)
            self._settle(place.turn)
        return None

    def _make_feeds(self) -> None:
        assert self._engine is not None
        token, place = next(_tokens), self._place
        self._ahead = place.turn
        self._feeds = [
            Feed(self._engine, self.plan, token, *it)
            for it in zip(place.lanes, place.marks, strict=True)
        ]

    def _learn(self, lane: int, reply: Reply) -> None:
        assert reply.facts is not None
        self._notices.hear(lane, reply, self._place)
        if self._place.splits is None:
            place = self._place._replace(splits=reply.facts["splits"])
            if not place.splits:
                place = place._replace(lanes=place.lanes[:1], marks=place.marks[:1])
                del self._feeds[1:]
            self._place = place
        reply.facts.clear()

    def _wait_for(self, feed: Feed) -> None:
        if feed.must_replay:
            return self._replay()
        if not feed.pending:
            self._submit([feed])
        self._ask_ahead()
        feed.receive()

    def _submit(self, feeds: list[Feed]) -> None:
        assert self._engine is not None
        position, splits = self._place.position, self._place.splits
        self._engine.submit([feed.request(position, splits) for feed in feeds])

    def _ask_ahead(self) -> None:
        """Keeps the engine busy with the lanes whose turns come next.

        Only the first lane runs until it is known whether the dataset splits itself. Otherwise
        the others might take items from a queue or a socket, and those would be lost.
        """
        assert self._engine is not None
        feeds = self._feeds
        room = self._engine.depth() if self._place.splits is not None else 0
        room -= sum([len(it.pending) + len(it.arrivals) for it in feeds])
        chosen, passed = list[Feed](), 0
        while len(chosen) < room and passed < len(feeds):
            feed = feeds[self._ahead % len(feeds)]
            self._ahead, passed = self._ahead + 1, passed + 1
            if not (feed.has_stopped or feed.must_replay):
                chosen.append(feed)
                passed = 0
        if chosen:
            self._submit(chosen)

    def _replay(self) -> None:
        """Brings back every lane that its host has lost, all at the same time."""
        for feed in self._feeds:
            while feed.pending:
                feed.receive()
        lost = {feed: feed.latest.batches for feed in self._feeds if feed.must_replay}
        self._submit([*lost])
        with ReplayDisplay() as display:
            while behind := [feed for feed in lost if feed.pending]:
                for feed in behind:
                    feed.receive()
                    if feed.must_replay:
                        self._submit([feed])
                    done = (it.replayed if it.must_replay else all_ for it, all_ in lost.items())
                    display.show(sum(done), sum(lost.values()))


def resized(plan: Plan, place: Place, size: int) -> Plan:
    """Returns a plan whose batches have another size from a place on."""
    if size == plan.size or place.position == 0:
        return plan._replace(size=size)
    ends = [batches_before(place.position, lane, plan.lanes) for lane in range(plan.lanes)]
    for lane, mark in zip(place.lanes, place.marks, strict=True):
        ends[lane] = mark.batches
    return plan._replace(size=size, earlier_sizes=(*plan.earlier_sizes, (plan.size, tuple(ends))))
