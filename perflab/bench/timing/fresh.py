"""Notice a call that is quicker on an input it has just seen, as when the branch predictor has learnt it."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from perflab.buffers import place
from perflab.model import Arrays

MAX_LEARNT_BYTES = 4 << 20  # predictors hold some tens of thousands of outcomes
MAX_LEARNT_SECONDS = 2e-3  # and a call that takes longer has more branches than that
MAX_DRAW_SECONDS = 0.02
MIN_GAIN = 1.25
LEVEL = 0.1
CLOCK_SECONDS = 40e-9  # single calls differ by this much for no reason
TRAINING_SECONDS = 1e-3
MIN_TRAINING_CALLS, MAX_TRAINING_CALLS = 6, 50
TRIALS = 7
MAX_MISSES = 2
MAX_CORRELATION = 6  # standard errors, at any lag
MIN_SHUFFLED = 64  # elements

Draw = Callable[[], Arrays]
Timer = Callable[[int], float]  # calls -> seconds, with the inputs in the caches


class Trial(NamedTuple):
    """Seconds for single calls. The first two are on new buffers alike, so they differ only in the values."""

    seen: float
    unseen: float
    relearnt: float  # on the unseen values, once they have been repeated too

    @property
    def gain(self) -> float:
        """Values that simply take more work stay slow when they are repeated, and so gain nothing."""
        return self.unseen / (max(self.seen, self.relearnt) + CLOCK_SECONDS)


def trial(seconds: float, original: Timer, seen: Timer, unseen: Timer) -> Trial:
    """`original` takes about so many seconds. `seen` is the same call on a copy of its inputs, `unseen` on others."""
    calls = max(MIN_TRAINING_CALLS, min(MAX_TRAINING_CALLS, round(TRAINING_SECONDS / seconds)))
    original(calls)
    first = seen(1), unseen(1)
    if first[1] < MIN_GAIN * seconds:  # nothing is left to learn
        return Trial(*first, first[1])
    unseen(calls)
    return Trial(*first, unseen(1))


def is_ruled_out(trials: Sequence[Trial]) -> bool:
    """Noise only adds time, and seldom just enough to make two calls equal, so one quick or level call settles it."""
    quick = any(each.unseen < MIN_GAIN * (min(each.seen, each.relearnt) + CLOCK_SECONDS) for each in trials)
    level = any(abs(each.unseen / each.seen - 1) < LEVEL for each in trials)
    return quick or level or sum(each.gain < MIN_GAIN for each in trials) > MAX_MISSES


def is_learnt(trials: Sequence[Trial]) -> bool:
    return len(trials) == TRIALS and not is_ruled_out(trials)


def source(inputs: Arrays, make: Draw | None, rng: np.random.Generator) -> Draw | None:
    """A supply of inputs like these: from `make` if that gives others each time, or else by shuffling."""
    with suppress(Exception):  # what cannot be pickled cannot be compared
        if make and cloudpickle.dumps(make()) != cloudpickle.dumps(inputs):
            return make
    numbers = [_numbers(each) for each in inputs]
    if any(map(_may_be_indices, numbers)):
        return None
    if not (chosen := {number for number, values in enumerate(numbers) if _is_exchangeable(values)}):
        return None

    def shuffle() -> Arrays:
        # Arrays of one size may belong together, element by element.
        orders = {size: rng.permutation(size) for size in {numbers[number].size for number in chosen}}
        return tuple(
            _reordered(each, orders[numbers[number].size]) if number in chosen else each
            for number, each in enumerate(inputs)
        )

    return shuffle


def _numbers(value: object) -> np.ndarray:
    """A plain array or flat list of real numbers, as an array; an empty one for anything else."""
    if type(value) is list and set(map(type, value)) <= {int, float, bool}:
        value = np.array(value)
    return value if type(value) is np.ndarray and value.dtype.kind in "biuf" else np.empty(0)


def _may_be_indices(values: np.ndarray) -> bool:
    """A permutation or a tree ties the elements to their places, and a shuffled one may send a loop round for ever."""
    if values.dtype.kind not in "iu" or values.size < MIN_SHUFFLED:
        return False
    return values.min() >= -1 and values.size // 2 <= int(values.max()) <= values.size


def _is_exchangeable(values: np.ndarray) -> bool:
    """Whether the values look like independent draws, so that another order is the same kind of input."""
    if values.size < MIN_SHUFFLED or 0 in values.strides or (values.ndim == 2 and np.array_equal(values, values.T)):
        return False
    _, kinds, counts = np.unique(values.ravel(), return_inverse=True, return_counts=True)
    ranks = (np.cumsum(counts) - counts / 2)[kinds]
    if counts.size == 1 or _is_correlated(ranks):
        return False
    # A common value may lie in a pattern that its rank does not show, such as a triangle of zeros.
    return counts.max() < values.size / 4 or not _is_correlated(kinds == counts.argmax())


def _is_correlated(series: np.ndarray) -> bool:
    centred = series - series.mean()
    by_lag = np.fft.irfft(np.abs(np.fft.rfft(centred)) ** 2, series.size)
    return bool(np.abs(by_lag[1:]).max() > by_lag[0] * min(0.7, MAX_CORRELATION / np.sqrt(series.size)))


def _reordered(values: Any, order: np.ndarray) -> Any:
    if isinstance(values, list):
        return [values[index] for index in order]
    copy = place(values)
    writeable = copy.flags.writeable
    copy.flags.writeable = True
    copy[...] = values.ravel()[order].reshape(values.shape)
    copy.flags.writeable = writeable
    return copy
