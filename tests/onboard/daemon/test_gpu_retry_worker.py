from types import SimpleNamespace

from pilotage.onboard.daemon.gpu_retry_worker import GpuRetryWorker


def test_retries_back_off_and_wait_for_disarming():
    retry_times_s, telemetry = [], SimpleNamespace(is_armed=False)
    runtime = SimpleNamespace(retry_gpu=lambda: retry_times_s.append(now_s))
    worker = GpuRetryWorker(runtime, telemetry, 0)
    for now_s in range(600):
        telemetry.is_armed = 100 <= now_s < 400
        worker.step(now_s)
    assert retry_times_s == [15, 45, 400, 520]
