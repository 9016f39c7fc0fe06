"""Choose a stack size by timing the real work. No frame is computed twice."""

_TRIALS = 5  # timings of each size. The quickest counts, as compiling and other processes only ever add time.
_ENOUGH_SECONDS = 0.02  # Fewer timings will do, once those after the first add up to this.
_OUTGROWN = 1.5  # A size this much slower than the best has left the cache, and larger ones are worse.


class Sizer:
    """Chooses a stack size from the times that are reported for it.

    ``size`` doubles until larger stacks stop paying. It then becomes the best size and never changes, and ``settled``
    is true.
    """

    def __init__(self, largest: int) -> None:
        self.size, self.settled = 1, largest == 1
        self._largest = largest
        self._times: list[float] = []
        self._per_frame: dict[int, float] = {}

    def report(self, seconds: float) -> None:
        self._times.append(seconds)
        if len(self._times) < _TRIALS and sum(self._times[1:]) < _ENOUGH_SECONDS:
            return
        self._per_frame[self.size] = min(self._times) / self.size
        self._times = []
        best = min(self._per_frame, key=lambda size: self._per_frame[size])
        outgrown = self._per_frame[self.size] > _OUTGROWN * self._per_frame[best]
        if outgrown or self.size >= 4 * best or 2 * self.size > self._largest:
            self.size, self.settled = best, True
        else:
            self.size *= 2
