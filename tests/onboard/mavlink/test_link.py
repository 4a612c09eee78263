import hashlib
import os
import socket
import threading
import tty
from contextlib import closing

import pytest
from network import make_heartbeat, pack_message, wait_until
from pymavlink.dialects.v20 import ardupilotmega as mavlink

from pilotage.onboard.formats.settings import MavlinkSettings
from pilotage.onboard.mavlink.link import Link
from pilotage.onboard.mavlink.transport import MemoryTransport

SHA256_KEY = hashlib.sha256(b"open sesame").digest()


def test_serial_port_finds_the_autopilot_among_noise_and_other_senders():
    master, slave = os.openpty()
    tty.setraw(slave)
    with closing(Link(MavlinkSettings(url=os.ttyname(slave), system_id=7))) as link:
        ground_station = pack_message(make_heartbeat(mavlink.MAV_AUTOPILOT_INVALID), 255)
        os.write(
            master,
            b"noise"
            + ground_station
            + pack_message(make_heartbeat(), 8)
            + pack_message(make_heartbeat(), 7),
        )
        assert wait_until(lambda: link.receive(0.1) and link.autopilot) == (7, 1)
    os.close(master)
    os.close(slave)


def test_tcp_reconnects():
    with socket.create_server(("127.0.0.1", 0)) as server:

        def drop_then_serve():
            server.accept()[0].close()
            with server.accept()[0] as client:
                client.sendall(pack_message(make_heartbeat(), 3))

        threading.Thread(target=drop_then_serve, daemon=True).start()
        url = f"tcp:127.0.0.1:{server.getsockname()[1]}"
        with closing(Link(MavlinkSettings(url=url))) as link:
            assert wait_until(lambda: link.receive(0.1) and link.autopilot) == (3, 1)


def test_two_vehicles_without_a_system_id_are_both_refused_until_one_remains():
    transport, now_s = MemoryTransport(), 0.0
    link = Link(MavlinkSettings(url="/unused"), transport, lambda: now_s)

    def receive_heartbeats(*system_ids, vehicle_type=mavlink.MAV_TYPE_QUADROTOR):
        for system_id in system_ids:
            transport.incoming += pack_message(make_heartbeat(kind=vehicle_type), system_id)
        link.receive(0)
        return link.autopilot, link.conflict

    assert receive_heartbeats(8) == ((8, 1), None)
    assert receive_heartbeats(2, vehicle_type=mavlink.MAV_TYPE_ANTENNA_TRACKER) == ((8, 1), None)
    assert receive_heartbeats(7, 8) == (None, "set mavlink.system_id: heard 7 and 8")
    now_s = 6.0
    assert receive_heartbeats(7) == ((7, 1), None)


@pytest.mark.parametrize("scheme", ["sha256", "hex", "QGroundControl 5.1"])
def test_signing_accepts_only_packets_with_the_key(tmp_path, scheme):
    key = SHA256_KEY
    if scheme == "QGroundControl 5.1":
        salt = b"QGroundControl-MAVLink-Signing-v1"
        key = hashlib.pbkdf2_hmac("sha256", b"open sesame", salt, 600_000)
    (tmp_path / "key").write_text(key.hex() if scheme == "hex" else "open sesame\n")
    valid_sender, invalid_sender = (mavlink.MAVLink(None, system_id, 1) for system_id in (7, 8))
    for codec, secret_key in ((valid_sender, key), (invalid_sender, bytes(32))):
        codec.signing.secret_key = secret_key
        codec.signing.sign_outgoing, codec.signing.timestamp = True, 10**12
    transport = MemoryTransport()
    link = Link(MavlinkSettings(url="/unused", signing_key_file=tmp_path / "key"), transport)
    for _ in range(2):
        transport.incoming += pack_message(make_heartbeat(), 9) + make_heartbeat().pack(
            invalid_sender
        )
        transport.incoming += make_heartbeat().pack(valid_sender)
        link.receive(0)
        assert link.autopilot == (7, 1)
    link.send(make_heartbeat())
    assert valid_sender.decode(transport.outgoing).get_signed()
