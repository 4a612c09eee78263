# Settings for `pilotage run --config`. Relative paths start at this file's directory.
# Commented keys show their defaults.

site: /var/lib/pilotage/site # from `pilotage site build`

camera:
  source: /dev/video0        # or csi:0, a URL (rtsp://...), gstreamer:PIPELINE or a video file
  calibration: camera.yaml   # the frame size and lens; OpenCV and ROS files load too
  mount:
    kind: fixed              # or stabilised, gimbal or servo_gimbal: see docs/daemon.md
    pitch_deg: -45           # -90 looks straight down; 0 on a gimbal that reports its angles
    # roll_deg: 0
    # yaw_deg: 0             # clockwise from the nose
  # delay_s: 0               # from exposure until the frame reaches the daemon; at most 2
  # fps: null                # for csi: and /dev/video sources; null takes what the camera offers
  # gimbal_id: null          # with two gimbals: the mount's number, or a MAVLink component id
  # max_zoom: null           # the magnification at 100% zoom; calibrate at the widest
  # sensor_mode: null        # for csi: Argus's mode number, which decides how the sensor is cropped

mavlink:
  url: /dev/ttyTHS1          # or udpin:HOST:PORT, udpout:HOST:PORT, tcp:HOST:PORT
  # baud: 921600
  # system_id: null          # the vehicle to follow; null takes the only autopilot heard
  # component_id: 100        # ground stations take 100 to 105 for cameras, but not 191 to 194
  # fix_rate_hz: 1
  # budget_bytes_per_s: 576  # a tenth of a 57,600-baud radio
  # signing_key_file: null   # holds a MAVLink 2 passphrase or 64 hex digits

video:
  host: 127.0.0.1            # the ground station's IPv4 address
  # port: 5600
  # max_height: 720
  # bitrate_kbps: 3000
  # encoder: auto            # the hardware if it works; or x264
  # advertise: true          # false hides this camera from ground stations
  # latency_s: 0.3           # how old the picture is when a tap on it arrives

# cot:                       # Cursor on Target, for ATAK; see docs/outputs.md
#   url: udp://192.168.1.20:4242
#   callsign: Pilotage
#   rate_hz: 1
#   geoid_height_m: null     # sea level above the WGS 84 ellipsoid, at the site
# mpegts:                    # video with MISB ST 0601 metadata; the ground page shows it
#   url: udp://192.168.1.20:5602
#   overlay: true
#   max_height: 720
#   max_fps: 15
#   bitrate_kbps: 2000

# inference:
#   providers: [tensorrt, cuda, cpu]   # tried in this order
#   threads: null                      # for each network: half the cores, at most 4
#   weights: null                      # a directory of your own ONNX weights
#   scoring: fused                     # or paper: see docs/naming.md
#   keep_crops: true                   # after landing, add crops of named buildings to the site

recording:                   # leave the section out to record nothing
  folder: /var/lib/pilotage/flights
  # quota_gb: 20
  # delete_oldest: false     # true makes room by deleting the oldest flights
  # fps: 5
  # only_armed: true
  # video: false             # also keep the annotated video, which costs a second encoder

aiding:                      # read docs/aiding.md first
  enabled: false             # true also needs mavlink.system_id
  state_file: /var/lib/pilotage/aiding-state.json
  # launch_point: null       # [latitude, longitude] for a take-off without GPS
  # gimbal_pitch_deg: null   # such as -60: point the gimbal there when GPS fails
