"""Every convention for angles, heights and pixels, stated once.

World: metres east, north and up in a site's `LocalFrame`. Up is measured from the take-off point
unless a name ends in `amsl_m` (above mean sea level).
Angles: degrees. Yaw is clockwise from true north, pitch is positive up (-90 looks straight down)
and roll is positive right side down, applied in that order.
Optical axes: x right, y down, z along the view.
Pixels: points put the centre of the top-left pixel at (0, 0), as OpenCV does. Boxes are
x1, y1, x2, y2 along pixel edges, so the whole frame is (0, 0, width, height).
"""
