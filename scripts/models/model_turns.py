"""Times runtimes in turn, in one process, so that a machine's changing speed affects all alike."""

import statistics
import time
from collections.abc import Iterable, Mapping

from model_peers import Contender

# Threads that have just woken may share a core at first, so only a turn's second half counts.
TURN_SECONDS = 0.2
# The system may count another thread's time only every 10 ms.
IDLE_SECONDS = 0.025
LONGEST_SPIN_SECONDS = 5


def _wait_until_idle() -> None:
    """A runtime's threads spin for a while after its last run, and would slow the next one."""
    for _ in range(round(LONGEST_SPIN_SECONDS / IDLE_SECONDS)):
        used = time.process_time()
        time.sleep(IDLE_SECONDS)
        if time.process_time() - used < IDLE_SECONDS / 10:
            return
    raise SystemExit(
        f"threads still spin {LONGEST_SPIN_SECONDS} s after a run, so the runtimes cannot take "
        "turns; unset OMP_WAIT_POLICY and KMP_BLOCKTIME"
    )


def _turn(run: Contender) -> float:
    _wait_until_idle()
    times: list[float] = []
    while len(times) < 2 or sum(times) < TURN_SECONDS:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times[len(times) // 2 :])


class Turns:
    def __init__(self, contenders: Mapping[str, Contender], rounds: int) -> None:
        self._rounds = [
            {name: _turn(run) for name, run in contenders.items()} for _ in range(rounds)
        ]

    def seconds(self, name: str) -> float:
        return statistics.median(times[name] for times in self._rounds)

    def fastest(self, names: Iterable[str]) -> str:
        return min(names, key=self.seconds)

    def speed(self, name: str, baseline: str) -> float:
        """The median of the rounds' ratios."""
        return statistics.median(times[baseline] / times[name] for times in self._rounds)
