"""Intervals hold the true mean 95% of the time. Each column here is one simulated experiment."""

import numpy as np
import pytest
import torch
from scipy import stats

from lensheads.results.intervals import mean_interval, resampled_means, share_interval

EXPERIMENTS = 4000


def simulated(groups, haystacks=None, haystack_effect=1.0):
    """Scores whose true mean is zero: a needle's effect, a haystack's, and noise."""
    random = np.random.default_rng(0)
    scores = random.normal(size=(max(groups) + 1, EXPERIMENTS))[groups]
    if haystacks:
        effects = random.normal(size=(max(haystacks) + 1, EXPERIMENTS))
        scores += haystack_effect * effects[haystacks]
    return torch.from_numpy(scores + 0.5 * random.normal(size=scores.shape)).float()


def coverage(interval, truth=0.0):
    return float(((interval.low <= truth) & (truth <= interval.high)).float().mean())


def repeated(sizes):
    return np.repeat(range(len(sizes)), sizes).tolist()


@pytest.mark.parametrize("sizes", [*([8] * n for n in (2, 3, 5, 9, 10, 30)), [2, 4, 8, 8, 20]])
def test_coverage_from_two_needles_up(sizes):
    groups = repeated(sizes)
    assert 0.935 < coverage(mean_interval(simulated(groups), groups)) < 0.985


@pytest.mark.parametrize(("needles", "effect"), [(3, 1), (10, 0), (10, 1), (10, 3), (20, 1)])
def test_coverage_where_trials_share_a_haystack(needles, effect):
    groups = repeated([10] * needles)
    haystacks = [group // 10 * 10 + trial % 10 for trial, group in enumerate(groups)]
    scores = simulated(groups, haystacks, effect)
    assert 0.94 < coverage(mean_interval(scores, groups, haystacks)) < 0.995
    assert (coverage(mean_interval(scores, groups)) < 0.94) == bool(effect)


@pytest.mark.parametrize("needles", [2, 5, 20])
@pytest.mark.parametrize("truth", [0.5, 0.95])
def test_coverage_of_an_accuracy(needles, truth):
    groups = repeated([8] * needles)
    right = (simulated(groups) < stats.norm.ppf(truth, scale=1.25**0.5)).float()
    interval = share_interval(right, groups)
    assert coverage(interval, truth) > 0.93
    assert ((interval.low >= 0) & (interval.low < interval.high) & (interval.high <= 1)).all()


def test_against_scipy():
    groups = repeated([4] * 9)
    scores = simulated(groups)[:, :2]
    scores[:4, 1] = torch.nan  # the first needle has no value in this column
    low, high, scope = mean_interval(scores, groups)
    for column, means in enumerate(scores.view(9, 4, 2).mean(dim=1).T):
        expected = stats.ttest_1samp(means[column:].numpy(), 0).confidence_interval()
        assert [low[column], high[column]] == pytest.approx(expected, abs=1e-5)
    assert scope == "over 9 groups"

    low, high, scope = share_interval(torch.tensor([[1.0]] * 7 + [[0.0]] * 3), [None] * 10)
    expected = stats.binomtest(7, 10).proportion_ci(method="wilson")
    assert [float(low), float(high)] == pytest.approx(expected, abs=1e-5)
    assert scope == "over 10 items"


def test_one_needle_has_a_labelled_bootstrap():
    scores = simulated([0] * 200)[:, :1]
    low, high, scope = mean_interval(scores, ["only"] * 200)
    expected = stats.bootstrap([scores[:, 0].numpy()], np.mean, method="percentile", random_state=0)
    assert [float(low), float(high)] == pytest.approx(list(expected.confidence_interval), abs=0.01)
    assert scope == "resampling 200 trials: holds for these needles only"


@pytest.mark.parametrize("needles", [1, 2, 10])
def test_draws_agree_with_the_interval(needles):
    groups, haystacks = repeated([6] * needles), list(range(6)) * needles
    scores = simulated(groups, haystacks)[:, :50]
    scores[:, 1] = scores[:, 0] + 1
    draws = resampled_means(scores, groups, haystacks)
    assert coverage(mean_interval(scores, groups, haystacks), draws) == pytest.approx(
        0.95, abs=0.02
    )
    assert (draws[:, 1] > draws[:, 0]).all()
