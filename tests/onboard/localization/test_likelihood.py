import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from pilotage.onboard.localization.matching.correspondences import Correspondences
from pilotage.onboard.localization.matching.likelihood import (
    compute_agreement,
    compute_log_likelihood_ratio,
)


def compute_ratio(shifts, sds, confidence):
    matches = Correspondences(0 * shifts, shifts, confidence, 1.0)
    agreement = compute_agreement(matches, ((shifts / sds) ** 2).sum(axis=1))
    return compute_log_likelihood_ratio(matches, agreement, 2 * np.pi * np.prod(sds))


@given(st.integers(0, 1000), st.integers(20, 300), st.floats(0.3, 4))
def test_random_shifts_are_no_evidence_however_oblique_the_view(seed, patch_count, range_sd):
    rng, sds = np.random.default_rng(seed), np.array([range_sd, 0.4])
    confidence = rng.uniform(0.1, 0.9, patch_count)
    assert compute_ratio(rng.uniform(-5.5, 5.5, (patch_count, 2)), sds, confidence) < 1.5
    assert compute_ratio(rng.normal(0, sds / 2, (patch_count, 2)), sds, confidence) > 5


def test_a_view_without_confident_patches_is_no_evidence():
    assert compute_ratio(np.zeros((200, 2)), np.ones(2), np.zeros(200)) < 0
