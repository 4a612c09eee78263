format: 1
width: 128
height: 72
fx: 88.5
fy: 88.25
cx: 63.0
cy: 36.0
distortion:
- -0.1
- 0.02
- 0.001
- -0.002
- 0.003
