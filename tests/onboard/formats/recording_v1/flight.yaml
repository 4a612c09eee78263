format: 1
mount:
  kind: stabilised
  roll_deg: 0.0
  pitch_deg: -50.0
  yaw_deg: 0.0
delay_s: 0.05
