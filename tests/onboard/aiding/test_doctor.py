"""`doctor`'s checks of aiding, in simulated time."""

import pytest
from aiding_rig import PLANE, PX4, to_lat_lon

from pilotage.onboard.daemon.doctor import autopilot as doctor


@pytest.fixture
def run_doctor(make_rig, monkeypatch):
    def run(**options):
        rig = make_rig(**options)
        monkeypatch.setattr(doctor, "PortTransport", lambda *_: rig.create_port())
        monkeypatch.setattr(doctor, "time", rig)
        findings = doctor.check_autopilot(rig.settings, rig.site)
        return [" ".join(str(finding).split()) for finding in findings]

    return run


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"ARMING_CHECK": 1835006}, "ok parameters right for aiding on ArduCopter"),
        ({}, "ok coverage the aircraft is on the map"),
        ({"EK3_POSNE_M_NSE": 0.5}, "FAIL parameters set EK3_POSNE_M_NSE to 3"),
        ({"ARMING_SKIPCHK": 0}, "FAIL parameters set ARMING_SKIPCHK to 262144"),
        ({"EK3_SRC2_VELXY": 0}, "warn autopilot ArduCopter -> set EK3_SRC2_VELXY to 6"),
        ({"aiding": {"launch_point": to_lat_lon(900, 0)}}, "FAIL launch point launch point is off"),
        ({"vehicle": PLANE, "AHRS_OPTIONS": 0}, "FAIL parameters set AHRS_OPTIONS to 3"),
        ({"vehicle": PLANE}, "warn autopilot ArduPlane -> fit an airspeed sensor"),
        ({"vehicle": PX4, "version": (1, 16)}, "ok message rate ALTITUDE"),
        ({"vehicle": (2, 0)}, "FAIL parameters this autopilot has no adapter"),
    ],
)
def test_doctor_reports_each_aiding_fault(run_doctor, options, expected):
    findings = run_doctor(**options)
    assert any(finding.startswith(expected) for finding in findings), findings
