"""Shares a time budget among cases, and stores what their turns find as they find it."""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from kerncheck.case.model import BadCase
from kerncheck.cluster.shipping import SourceIndex
from kerncheck.cluster.sites import ChosenBackend
from kerncheck.engine.fuzz.history import History
from kerncheck.engine.fuzz.turn import Turn, TurnReport, play, shrunk
from kerncheck.engine.pool import thread_pool
from kerncheck.engine.run import SelectedCase
from kerncheck.engine.search import Search
from kerncheck.engine.storing import bad_case_result, stored_finding, with_reproducers
from kerncheck.engine.tally import Key
from kerncheck.errors import KerncheckError, SetupError
from kerncheck.events import unheard
from kerncheck.reporting.folder import ResultsFolder
from kerncheck.results.corpus import Corpus
from kerncheck.results.model import CaseResult, StoredFinding
from kerncheck.workers.stopping import CancelledError, cancelled

_TURNS_EACH = 4  # that the budget should allow a case
_SHORTEST_TURN, _FIRST_TURN, _LONGEST_TURN = 1.0, 3.0, 60.0
_MOST_WEIGHT = 8.0  # a case that keeps reaching something new gets so many times the time of one that does not

Found = Callable[[str, StoredFinding, Path], None]  # the case's name, the finding and its reproducer


@dataclass(frozen=True)
class Standing:
    """How a case is doing, for a display."""

    name: str
    examples: int
    seconds: float
    reached: int
    findings: int
    activity: str


@dataclass
class _Share:
    history: History
    weight: float = _MOST_WEIGHT
    charged: float = 0.0  # its seconds, each divided by its weight at the time
    seconds: float = 0.0
    live: dict[int, tuple[str, int, float]] = field(default_factory=dict)  # by job: activity, examples and start


class Campaign:
    def __init__(
        self, entries: Sequence[SelectedCase], choice: ChosenBackend, corpus: Corpus, seconds: float, found: Found
    ) -> None:
        self._entries, self._choice, self._found = entries, choice, found
        settings, sources = choice.settings, SourceIndex()
        self._shares = {
            position: _Share(
                History(entry.case, entry.identity, settings, corpus, sources.digest(entry.case, choice.environment))
            )
            for position, entry in enumerate(entries)
            if not isinstance(entry.case, BadCase)
        }
        fair = seconds * settings.jobs / (_TURNS_EACH * max(1, len(self._shares)))
        self._turn_seconds = min(max(fair, _SHORTEST_TURN), _LONGEST_TURN)
        self._lock = threading.Lock()
        self._seconds = seconds
        self._began: float | None = None  # with the first turn, however late a loaded machine gets to it
        self.storage_error: SetupError | None = None

    def run(self) -> None:
        """Returns when the time is up, no case is left, the corpus cannot be written, or the run is stopped."""
        jobs = self._choice.settings.jobs
        with thread_pool(jobs) as pool:
            list(pool.map(self._work, range(jobs)))

    def results(self, folder: ResultsFolder) -> list[CaseResult]:
        results = []
        for position, entry in enumerate(self._entries):
            if isinstance(entry.case, BadCase):
                results.append(bad_case_result(entry.case))
            else:
                history, seconds = self._shares[position].history, self._shares[position].seconds
                results.append(with_reproducers(history.result(seconds), history.search.result(), folder))
        return results

    def standings(self) -> list[Standing]:
        now = time.monotonic()
        with self._lock:
            return [
                Standing(
                    share.history.case.name,
                    share.history.examples + sum(examples for _, examples, _ in share.live.values()),
                    share.seconds + sum(now - started for _, _, started in share.live.values()),
                    len(share.history.reached),
                    len(share.history.search.tally.findings),
                    next((each[0] for each in share.live.values()), "" if share.history.is_open else "ended"),
                )
                for share in self._shares.values()
            ]

    def _work(self, job: int) -> None:
        try:
            while taken := self._take(job):
                self._play(job, *taken)
        except SetupError as error:
            self.storage_error = self.storage_error or error
            cancelled.set()
        except BaseException:
            cancelled.set()
            raise

    def _take(self, job: int) -> tuple[_Share, Turn] | None:
        """The case that has had least for its weight. Stored failures are replayed even if the time is up."""
        with self._lock:
            now = time.monotonic()
            self._began = now if self._began is None else self._began
            left = self._seconds - (now - self._began)
            shares = [each for each in self._shares.values() if each.history.is_open]
            shares = [each for each in shares if left > 0 or each.history.owed]
            if cancelled.is_set() or not shares:
                return None
            share = min(shares, key=self._place_in_line)
            share.live[job] = "fuzzing", 0, now
            # They grow, so that every case gets an early look. A lone case has none to make way for.
            seconds = max(_FIRST_TURN, share.seconds) if len(self._shares) > 1 else _LONGEST_TURN
            return share, share.history.next_turn(min(seconds, self._turn_seconds, left))

    def _place_in_line(self, share: _Share) -> tuple[float, int]:
        """Cases that earlier runs had no time for go first."""
        return share.charged + len(share.live) * self._turn_seconds / share.weight, share.history.turns

    def _play(self, job: int, share: _Share, turn: Turn) -> None:
        history, site, settings = share.history, self._choice.site, self._choice.settings
        started = share.live[job][2]

        def notify(activity: str, examples: int, *_: int) -> None:
            with self._lock:
                share.live[job] = activity, examples, started

        try:
            report = site.call(partial(play, turn), history.case, settings, notify)
        except KerncheckError as error:
            report = TurnReport(Search(history.case, settings, unheard))
            report.search.error = error
        is_fresh = False
        try:
            with self._lock:
                new, is_fresh = history.add(turn, report)
                share.live[job] = "shrinking", 0, started
                reproducers = {key: history.keep(key) for key in new}
                history.save()
            for key, reproducer in reproducers.items():
                self._shrink(history, key)
                with self._lock:
                    finding = stored_finding(history.identity, history.search.tally.findings[key])
                self._found(history.case.name, finding, reproducer)  # a display may hold its lock and wait for ours
        finally:
            with self._lock:
                del share.live[job]
                seconds = time.monotonic() - started
                share.weight = min(_MOST_WEIGHT, share.weight * 2) if is_fresh else max(1.0, share.weight / 2)
                share.seconds += seconds
                share.charged += seconds / share.weight

    def _shrink(self, history: History, key: Key) -> None:
        with self._lock:
            if history.is_shrunk(key):
                return
            search = history.search
            work = partial(shrunk, history.case, replace(search.tally.findings[key]), search.preceding.pop(key, ()))
        try:
            smallest, steady = self._choice.site.call(work, history.case, self._choice.settings, unheard)
        except CancelledError:
            return  # the next run shrinks it
        except KerncheckError as error:  # such as a lost node, which must not end the night for the other cases
            with self._lock:
                history.search.notes.append(f"The {key[0]} finding was not shrunk: {error}")
            return
        with self._lock:
            history.keep(key, smallest, steady)
