"""Drone-BR's true boxes, named by geometry alone: its images are not published."""

import json

import numpy as np

from benchmarks.common import build_cached_site, get_data_directory
from pilotage.ground.evaluation.drone_br import HFOV_DEG, read_drone_br
from pilotage.ground.evaluation.naming_scores import RankScore
from pilotage.ground.evaluation.single_image import rank_single_image
from pilotage.ground.sites.build import SiteSources
from pilotage.onboard.geometry.camera import Camera
from pilotage.onboard.identification.appearance import References
from pilotage.onboard.identification.identifier import SCORINGS
from pilotage.onboard.identification.proposals import Proposals


def main() -> None:
    directory = get_data_directory() / "drone-br"
    dataset = read_drone_br(directory / "original")
    site = build_cached_site(SiteSources(buildings=directory / "original"))
    images = json.loads((directory / "boxes.coco.json").read_bytes())["images"]
    cameras = {i["file_name"]: Camera.from_hfov(i["width"], i["height"], HFOV_DEG) for i in images}
    references, rng = References.make_empty(len(site.buildings)), np.random.default_rng(0)
    for name, make_scoring in SCORINGS.items():
        for candidate_ids in (None, dataset.buildings):
            score = RankScore()
            for image in dataset.images:
                # Shuffled, so that the order of the boxes carries no information.
                proposals = Proposals.from_boxes(rng.permutation([x.box for x in image.labels]))
                camera = cameras[image.image.name]
                score.ranks += rank_single_image(
                    site, references, image, camera, proposals, make_scoring, candidate_ids
                ).ranks
            among = f"all {len(candidate_ids)}" if candidate_ids else "each frame's"
            print(f"Drone-BR, {name} scoring, {among} buildings: {score}")


if __name__ == "__main__":
    main()
