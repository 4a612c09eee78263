"""The verdict on a mission, leg by leg."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pilotage.ground.sites.fix_prediction import BlockingReason, FixKind, FixPredictor
from pilotage.ground.sites.mission import Mission
from pilotage.ground.sites.route import Route
from pilotage.onboard.arrays import Array
from pilotage.onboard.formats.site import Site


@dataclass(frozen=True)
class MissionCheck:
    site: Site
    mission: Mission
    route: Route
    kinds: Array  # a FixKind for each sample of `route`
    blocking_reasons: list[BlockingReason | None]
    suggested_altitude_m: float | None  # above home; sought only if the check fails

    @property
    def has_position_throughout(self) -> bool:
        return not (self.kinds == FixKind.NONE).any()

    def format_report(self) -> str:
        header = f"{'Leg':>4}  {'Items':<11}{'Length':>8}  {'Height':<12}Prediction"
        return "\n".join([header, *self._format_legs(), *self._format_summary()])

    def _format_legs(self) -> Iterator[str]:
        indices = self.route.waypoint_indices
        legs = np.split(np.arange(len(indices)), np.flatnonzero(np.diff(indices)) + 1)
        heights_m = self.route.heights_m
        for number, samples in enumerate(legs, 1):
            start, end = (self.mission.waypoints[indices[samples[0]] + i] for i in (-1, 0))
            items = f"{start.item_number}-{end.item_number}"
            low, high = round(heights_m[samples].min()), round(heights_m[samples].max())
            height = f"{low} m" if low == high else f"{low} to {high} m"
            length_m = self.route.lengths_m[samples].sum()
            yield f"{number:>4}  {items:<11}{length_m:>6.0f} m  {height:<12}" + self._describe(
                samples
            )

    def _describe(self, samples: Array) -> str:
        parts = []
        for kind in (FixKind.ODOMETRY, FixKind.NONE):
            if (is_kind := self.kinds[samples] == kind).any():
                length_m = self.route.lengths_m[samples[is_kind]].sum()
                parts.append(kind.value + (f" for {length_m:.0f} m" if length_m >= 1 else ""))
        if not parts:
            return FixKind.MAP.value
        causes = Counter(filter(None, (self.blocking_reasons[index] for index in samples)))
        return f"{', '.join(parts)} ({'; '.join(cause for cause, _ in causes.most_common())})"

    def _format_summary(self) -> Iterator[str]:
        lengths_m = self.route.lengths_m
        if self.site.map:
            is_off_map = np.array([not self.site.map.covers(point) for point in self.route.points])
            if is_off_map.any():
                departure_m = lengths_m[: is_off_map.argmax()].sum()
                yield (
                    f"The mission LEAVES the map after {departure_m:.0f} m: "
                    f"{lengths_m[is_off_map].sum():.0f} m of its {lengths_m.sum():.0f} m is off it."
                )
        if self.site.elevation is None:
            yield "The site has no elevation, so the ground is taken as level with home."
        if self.has_position_throughout:
            yield "PASS: a position is expected on every leg. Take-off and landing are not judged."
            return
        leg_count = len(set(self.route.waypoint_indices[self.kinds == FixKind.NONE].tolist()))
        yield f"FAIL: no position on {leg_count} of {len(set(self.route.waypoint_indices))} legs."
        if self.suggested_altitude_m is not None:
            yield f"Fly at {self.suggested_altitude_m:.0f} m above home to have one on every leg."
        elif BlockingReason.HORIZON in self.blocking_reasons:
            yield "No height helps: pitch the camera further down."
        elif self.site.map is None:
            yield "No height helps: build the site with --map."
        else:
            yield "No height helps: extend the map, or move the route to textured ground."


def check_mission(site: Site, mission: Mission, predictor: FixPredictor) -> MissionCheck:
    route = Route.from_mission(mission, site)
    kinds, blocking_reasons = zip(*predictor.predict_route(route), strict=True)
    altitude_m = predictor.suggest_altitude_m(route) if FixKind.NONE in kinds else None
    return MissionCheck(site, mission, route, np.array(kinds), list(blocking_reasons), altitude_m)
