"""The kinds of ground that a simulated town can have."""

from typing import Literal

Ground = Literal["town", "forest", "farmland", "snow"]
"""`snow` is the town in winter, with a map taken in summer."""
