"""Print each frame's position, its buildings and the coordinate of its centre pixel.

Usage: python examples/replay_flight.py FLIGHT SITE
"""

import sys

import pilotage

flight, site = pilotage.open_flight(sys.argv[1]), pilotage.open_site(sys.argv[2])
pipeline = pilotage.Pipeline(site, flight.camera)
for observation in flight:
    result = pipeline.process(observation)
    if result.fix is None:
        print(f"{result.frame}: no fix: {result.reason}")
        continue
    print(
        f"{result.frame}: {result.fix.lat:.6f}, {result.fix.lon:.6f} within {result.fix.radius_m} m"
    )
    for tag in result.tags:
        print(f"  {tag.name}, probability {tag.score:.2f}")
    if point := pipeline.geolocate(result, flight.camera.width / 2, flight.camera.height / 2):
        print(f"  centre pixel: {point.lat:.6f}, {point.lon:.6f} within {point.radius_m} m")
