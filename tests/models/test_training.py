import pytest
import torch
from click.testing import CliRunner

from pilotage.models.cli import train
from pilotage.models.training import fit
from pilotage.onboard.inference.runtime import SHIPPED_WEIGHTS, Runtime


def test_an_interrupted_run_equals_an_uninterrupted_one(tmp_path):
    def train_network(interrupt_after=None):
        torch.manual_seed(0)
        network, calls = torch.nn.Linear(2, 1), []

        def compute_loss(rng):
            if len(calls) == interrupt_after:
                raise KeyboardInterrupt
            calls.append(1)
            inputs = torch.tensor(rng.random((4, 2))).float() + torch.rand(4, 2)
            return (network(inputs) - 1).square().mean()

        fit(network, compute_loss, 130, 0.01, tmp_path / "checkpoint")
        return network.weight.tolist(), len(calls)

    expected, _ = train_network()
    with pytest.raises(KeyboardInterrupt):
        train_network(interrupt_after=110)
    assert train_network() == (expected, 30)


def test_learning_rate_scale_applies_to_its_module_only(tmp_path):
    network = torch.nn.ModuleList(torch.nn.Linear(1, 1, bias=False) for _ in range(2))
    network[1].learning_rate_scale = 0.25
    for layer in network:
        torch.nn.init.zeros_(layer.weight)
    fit(
        network, lambda _: network[0].weight.sum() + network[1].weight.sum(), 5, 0.1, tmp_path / "c"
    )
    assert network[1].weight.item() / network[0].weight.item() == pytest.approx(0.25, rel=0.01)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["adapt", "flight"], "needs FLIGHT and --site"),
        (["adapt", "--site", "site"], "needs FLIGHT and --site"),
        (["dual", "flight"], "only adapt takes a FLIGHT"),
    ],
)
def test_only_adapt_takes_a_flight(arguments, message):
    result = CliRunner().invoke(train, arguments)
    assert result.exit_code == 2
    assert message in result.output


def test_training_from_the_shipped_weights_changes_only_that_network(
    run_command, data_directory, tmp_path
):
    options = ("--data", data_directory, "--out", tmp_path, "--start-from", SHIPPED_WEIGHTS)
    run_command("train", "dual", *options, "--effort", 0.0003)
    for name in ("dual_view", "dual_view.int8", "dual_map.int8", "rpn"):
        assert (Runtime(tmp_path).compute_digest(name) == Runtime().compute_digest(name)) == (
            name == "rpn"
        )
