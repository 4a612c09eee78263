"""Building outlines from an Overpass server or from Overture Maps."""

import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urlsplit

from pilotage.ground.importers.area import Area
from pilotage.ground.importers.downloads.client import (
    DownloadContext,
    Downloader,
    RequestPolicy,
    write_atomically,
)
from pilotage.onboard.errors import PilotageError

_QUERY_TIMEOUT_S = 180
# Overpass's operators require 30 s after a refusal, and a query that timed out still runs there.
_OVERPASS_POLICY = RequestPolicy(
    timeout_s=_QUERY_TIMEOUT_S + 20, retry_delays_s=(30, 60), retries_timeouts=False, max_mb=500
)


def download_overpass_buildings(url: str, area: Area, context: DownloadContext) -> Path:
    path = context.get_cache_directory(url, area) / "buildings.osm"
    if path.exists():
        return path
    selections = "".join(
        f'nwr["building"][~"^name"~"."]({",".join(f"{edge:.6f}" for edge in part)});'
        for part in area.split_at_antimeridian()
    )
    query = f"[out:xml][timeout:{_QUERY_TIMEOUT_S}];({selections});(._;>;);out;"
    content = Downloader(_OVERPASS_POLICY, context.contact).get(url, {"data": query}).content
    host = urlsplit(url).hostname
    # A query that ran out of time still has status 200, with partial data and a remark.
    if not content.rstrip().endswith(b"</osm>") or b"<remark>" in content:
        raise PilotageError(f"{host} gave no whole answer: try later, or a smaller --area")
    if b"<tag " not in content:
        raise PilotageError(f"{host} lists no named building in --area, which takes latitude first")
    write_atomically(path, content)
    return path


def download_overture_buildings(area: Area, context: DownloadContext) -> Path:
    """Run Overture's own client on its latest release, since older ones are withdrawn."""
    path = context.get_cache_directory("overture", area) / "buildings.geojson"
    if path.exists():
        return path
    if find_spec("overturemaps") is None:
        raise PilotageError("--buildings overture needs its client: pip install overturemaps")
    features: list[bytes] = []
    for part in area.split_at_antimeridian():
        with tempfile.TemporaryDirectory(prefix="pilotage-") as directory:
            output = Path(directory, "buildings.geojsonseq")
            box = f"--bbox={part.west},{part.south},{part.east},{part.north}"
            arguments = ["download", box, "-f", "geojsonseq", "-t", "building", "-o", str(output)]
            command = [sys.executable, "-m", "overturemaps", *arguments]
            process = subprocess.run(command, capture_output=True, text=True)
            if process.returncode or not output.exists():
                cause = process.stderr.strip().rpartition("\n")[2]
                raise PilotageError(f"overturemaps exited with {process.returncode}: {cause}")
            with output.open("rb") as lines:  # nearly all are unnamed, and would be left out
                features += (line for line in lines if b'"primary"' in line)
    if not features:
        raise PilotageError("Overture lists no named building in --area")
    write_atomically(path, b'{"type": "FeatureCollection", "features": [%b]}' % b",".join(features))
    return path
