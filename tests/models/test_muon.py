import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pilotage.models.muon import orthogonalize_matrix
from pilotage.models.training import fit


@given(st.integers(0, 1000), st.integers(2, 12), st.floats(1e-6, 1e3), st.booleans())
def test_singular_values_approach_one_and_vectors_stay(seed, row_count, scale, is_tall):
    matrix = scale * torch.randn(row_count, 48, generator=torch.Generator().manual_seed(seed))
    matrix = matrix.T if is_tall else matrix
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    diagonal = left.T @ orthogonalize_matrix(matrix) @ right.T
    torch.testing.assert_close(diagonal, 0.92 * torch.eye(row_count), atol=0.3, rtol=0)


def test_muon_learns_a_kernel_and_resumes_exactly(tmp_path):
    torch.manual_seed(0)
    expected = torch.nn.Conv2d(4, 8, 3)

    def train_network(call_limit):
        torch.manual_seed(1)
        network, calls = torch.nn.Conv2d(4, 8, 3), iter(range(call_limit))

        def compute_loss(_):
            next(calls)
            images = torch.randn(8, 4, 8, 8)
            return (network(images) - expected(images).detach()).square().mean()

        fit(network, compute_loss, 150, 0.02, tmp_path / "checkpoint", uses_muon=True)
        return network.weight

    uninterrupted = train_network(150)
    torch.testing.assert_close(uninterrupted, expected.weight, atol=0.01, rtol=0)
    with pytest.raises(StopIteration):
        train_network(110)
    assert torch.equal(train_network(50), uninterrupted)
