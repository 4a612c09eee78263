"""The paper's visual variants, each trained alike and ranked in unseen simulated towns."""

import numpy as np
import torch

from benchmarks.common import SCRATCH, get_data_directory
from pilotage.ground.evaluation.naming_scores import RankScore
from pilotage.models.identification.cvdt import Cvdt
from pilotage.models.identification.examples import (
    Example,
    make_simulated_collections,
    make_simulated_examples,
)
from pilotage.models.identification.rpn import Rpn
from pilotage.models.identification.training import fit_cvdt, make_cvdt_examples, pretrain_cvdt
from pilotage.models.run import TrainingRun
from pilotage.models.scenes import Scene, generate_scenes
from pilotage.onboard.inference.runtime import SHIPPED_WEIGHTS
from pilotage.simulator.rendering.renderer import Renderer
from pilotage.simulator.scene.town import Town


@torch.no_grad()
def _rank_proposals(network: Cvdt, examples: list[Example]) -> RankScore:
    score = RankScore()
    for example in examples:
        aerial, ground, street, _ = example.views.float().unbind(1)
        present = torch.tensor(example.present[:, :3]).float()
        queries = network.embed_building(aerial, ground, street, present)
        regions = torch.tensor(example.proposals[None]).float()
        distances = torch.cdist(queries, network.embed_boxes(example.features.float(), regions))
        for own, true_box in zip(distances, example.true_boxes, strict=True):
            score.add_ranking(example.proposals[own.argsort()], true_box)
    return score


def main() -> None:
    run, rng = (
        TrainingRun(get_data_directory(), SCRATCH, step_multiplier=0.5),
        np.random.default_rng(0),
    )
    backbone = Rpn().eval()
    backbone.load(SHIPPED_WEIGHTS)
    examples, collections, unseen = make_cvdt_examples(run, backbone), [], []
    for scene in generate_scenes(run.data, run.scale_count(36), with_cities=True):
        collections += make_simulated_collections(scene, backbone, 24, rng)
    for town in (Town(seed, 625) for seed in range(120, 126)):
        scene = Scene(Renderer(town.world), town.satellite)
        unseen += make_simulated_examples(scene, backbone, 39, rng)
    for name, pooling, is_pretrained, is_trained in (
        ("pre-training alone", "single", True, False),
        ("DT", "single", True, True),
        ("CVDT, max pooling", "max", True, True),
        ("CVDT, cross-view pooling", "cross-view", True, True),
        ("the same without pre-training", "cross-view", False, True),
    ):
        torch.manual_seed(0)
        network = Cvdt(pooling)
        if is_pretrained:
            pretrain_cvdt(run, network, collections)
        if is_trained:
            fit_cvdt(run, network, examples)
        print(f"{name}: {_rank_proposals(network, unseen)}", flush=True)


if __name__ == "__main__":
    main()
