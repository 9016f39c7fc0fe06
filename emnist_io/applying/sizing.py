"""Choose a stack size by timing the real work. No frame is computed twice."""

import statistics

_TRIALS = 5  # of each size; a median passes over the call that builds a plan or compiles
_ENOUGH_SECONDS = 0.05  # after which two trials will do


class Sizer:
    """Doubles the size until larger stacks stop paying, then keeps the best."""

    def __init__(self, largest: int) -> None:
        self.size, self.settled = 1, largest == 1
        self._largest = largest
        self._times: list[float] = []
        self._per_frame: dict[int, float] = {}

    def report(self, seconds: float) -> None:
        self._times.append(seconds)
        if len(self._times) < _TRIALS and sum(self._times[1:]) < _ENOUGH_SECONDS:
            return
        self._per_frame[self.size] = statistics.median_low(self._times) / self.size
        self._times = []
        best = min(self._per_frame, key=lambda size: self._per_frame[size])
        if 2 * self.size > self._largest or self.size >= 4 * best:
            self.size, self.settled = best, True
        else:
            self.size *= 2
