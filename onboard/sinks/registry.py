"""Every `ResultSink` of the daemon, by the name that logs and warnings give it."""

from pilotage.onboard.sinks import cursor_on_target, learnt_biases, reference_crops
from pilotage.onboard.sinks.protocol import SinkFactory
from pilotage.onboard.sinks.video import mpegts

SINK_FACTORIES: dict[str, SinkFactory] = {
    "calibration store": learnt_biases.create_sink,
    "CoT": cursor_on_target.create_sink,
    "MPEG-TS": mpegts.create_sink,
    "reference crops": reference_crops.create_sink,
}
