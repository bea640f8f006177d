"""Inputs that the branch predictor has not seen: when they are needed, and where they come from."""

import numpy as np
import pytest

from perflab.bench.timing import fresh
from perflab.bench.timing.fresh import Trial

US = 1e-6
RNG = np.random.default_rng(0)
NOISE, SQUARE = RNG.random(2000), RNG.standard_normal((40, 40))


@pytest.mark.parametrize(
    ("trials", "learnt"),
    [
        ([(1, 7, 1)] * 7, True),
        ([(1, 7, 1)] * 5 + [(30, 7, 1), (1, 7, 30)], True),  # two interrupts
        ([(1, 1.1, 1)] * 7, False),
        ([(1, 30, 1)] * 6 + [(1, 1, 1)], False),  # interrupts, all on the unseen values
        ([(2, 2, 1)] * 7, False),  # new buffers are slower, whatever they hold
        ([(1, 7, 7)] * 7, False),  # other values take more work
        ([(0.02, 0.05, 0.02)] * 7, False),  # the clock's own steps
    ],
)
def test_learning_is_told_from_noise_caches_and_work(trials, learnt):
    assert fresh.is_learnt([Trial(*(US * each for each in trial)) for trial in trials]) == learnt


@pytest.mark.parametrize(
    "values", [NOISE, NOISE.tolist(), NOISE[::2], NOISE < 0.1, SQUARE.T, RNG.integers(0, 256, 5000, np.uint8)]
)
def test_independent_values_are_shuffled_when_the_maker_repeats_itself(values):
    shuffled, number = fresh.source((values, 3), lambda: (values, 3), RNG)()
    assert number == 3 and type(shuffled) is type(values) and not np.array_equal(shuffled, values)
    assert getattr(shuffled, "strides", None) == getattr(values, "strides", None)
    np.testing.assert_array_equal(np.sort(shuffled, axis=None), np.sort(values, axis=None))


@pytest.mark.parametrize(
    "inputs",
    [
        (np.sort(NOISE),),
        (np.sort(NOISE[:64]),),
        (np.ones(2000),),
        (np.cumsum(NOISE - 0.5),),
        (np.tile(NOISE[:100], 20),),
        (SQUARE + SQUARE.T,),
        (np.triu(SQUARE),),
        (NOISE, np.argsort(NOISE)),
        ("text", 5),
    ],
)
def test_values_whose_order_means_something_are_left_alone(inputs):
    assert fresh.source(inputs, None, RNG) is None


def test_arrays_of_one_size_stay_aligned_and_a_sorted_one_stays_sorted():
    x, twice, table = fresh.source((NOISE, 2 * NOISE, np.sort(NOISE)), None, RNG)()
    assert (twice == 2 * x).all() and (table == np.sort(NOISE)).all() and (x != NOISE).any()


def test_a_maker_of_new_values_is_preferred():
    def make():
        return (np.sort(RNG.random(100)),)

    assert fresh.source(make(), make, RNG) is make
