"""Runs every check in turn. A failure does not prevent the later checks."""

from collections.abc import Iterator
from pathlib import Path

from pilotage.onboard.daemon.doctor import computer
from pilotage.onboard.daemon.doctor.autopilot import check_autopilot
from pilotage.onboard.daemon.doctor.cameras import check_other_cameras
from pilotage.onboard.daemon.doctor.finding import Finding
from pilotage.onboard.daemon.site_isolation import open_isolated_site
from pilotage.onboard.errors import PilotageError
from pilotage.onboard.formats.camera_file import read_camera
from pilotage.onboard.formats.settings import Settings
from pilotage.onboard.formats.site import Site


def _catch_errors(subject: str, remedy: str, findings: Iterator[Finding]) -> Iterator[Finding]:
    try:
        yield from findings
    except (PilotageError, OSError) as error:
        yield Finding(subject, str(error), remedy)


def _check_link(settings: Settings, site: Site | None) -> Iterator[Finding]:
    is_connected = True
    for finding in check_autopilot(settings, site):
        is_connected &= not (finding.subject == "MAVLink" and finding.remedy)
        yield finding
    if is_connected:
        yield from check_other_cameras(settings.mavlink)


def run_checks(settings: Settings, base_directory: Path) -> Iterator[Finding]:
    site = camera = None
    try:
        site = open_isolated_site(settings.site)  # makes the copies that the daemon will need
        yield Finding("site", site.summary)
    except (PilotageError, OSError) as error:
        yield Finding("site", str(error), "copy a site here, or correct `site` in the settings")
    try:
        camera = read_camera(settings.camera.calibration)
        yield from computer.check_lens(camera, settings.camera)
    except (PilotageError, OSError) as error:
        yield Finding("calibration", str(error), "make one with `pilotage calibrate lens`")
    if site and camera:
        remedy = "check the install, and that this user may write to the site"
        findings = computer.check_networks(settings, site, camera)
        yield from _catch_errors("networks", remedy, findings)
    if camera:
        remedy = "correct camera.source, or calibrate at the size that it gives"
        findings = computer.check_camera(settings.camera, base_directory, camera)
        yield from _catch_errors("camera", remedy, findings)
    remedy = "stop the service while you check"
    yield from _catch_errors("MAVLink", remedy, _check_link(settings, site))
    remedy = "let this user write there"
    yield from _catch_errors("disk", remedy, computer.check_disk(settings.recording))
    yield from computer.check_video(settings.video)
