import pytest

from pilotage.onboard.daemon.doctor.cameras import assess_other_cameras


@pytest.mark.parametrize(
    ("own_id", "component_ids", "camera_types", "expected"),
    [
        (100, {1, 154}, {"CAM1_TYPE": 0}, "ok other cameras none"),
        (100, {1, 100, 105}, {}, "FAIL other cameras another component has the id 100"),
        (100, {1, 100, 105}, {}, "set mavlink.component_id to 104"),
        (100, {1}, {"CAM1_TYPE": 6}, "FAIL other cameras CAM1_TYPE makes the autopilot control"),
        (101, {1}, {"CAM2_TYPE": 6}, "set mavlink.component_id to 105"),
        (105, {1, 100}, {"CAM1_TYPE": 6}, "warn other cameras component 100, CAM1_TYPE=6"),
        (100, {1}, {"CAM1_TYPE": 4}, "select Pilotage in its camera menu"),
    ],
)
def test_collisions_fail_and_other_cameras_warn(own_id, component_ids, camera_types, expected):
    finding = assess_other_cameras(own_id, component_ids, camera_types)
    assert expected in " ".join(str(finding).split())
