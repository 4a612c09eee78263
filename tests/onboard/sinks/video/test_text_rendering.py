import subprocess
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pilotage.onboard.sinks.video.text_rendering import DARK, WHITE, render_label


@pytest.mark.parametrize("name", ["Café ☕", "🏥 Café", "Café 👩‍👩‍👧 🇫🇷", "Café ❤️"])
def test_emoji_are_left_out(name):
    expected = render_label("Café", 20, WHITE, DARK)
    np.testing.assert_array_equal(render_label(name, 20, WHITE, DARK), expected)


def test_font_that_does_not_load_is_replaced(monkeypatch):
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: SimpleNamespace(stdout=__file__))
    assert render_label("Ŧest", 23, WHITE, DARK).max() > 200


@settings(max_examples=40)
@given(st.text(max_size=36))
def test_any_text_renders(text):
    assert render_label(text, 20, WHITE, DARK).shape[::2] == (29, 3)
