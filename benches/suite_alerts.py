"""What the history and an alert with clips add to the CPU time of live cameras."""

import contextlib
import json
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from contenders import FPS
from measure import cpu_seconds
from report import Row, Table
from setting import Setting, say
from suite_live import (
    PATIENCE_SECONDS,
    Process,
    cameras_and_broker,
    frame_counts,
    free_port,
    get,
    started,
    wait_for_cameras,
    write_config,
)

CAMERAS = 16
# By then the first clips are being written.
SETTLE_SECONDS = 11
PLAIN = "No history or alert"
VARIANTS = {
    PLAIN: "",
    "History, and a clip of every arrival": '\n[history]\n[alerts.anyone]\nclip = { before = "5s", after = "10s" }\n',
}
# Their work is the same in both variants, so it is a yardstick that drifts with the machine's speed.
YARDSTICK_THREADS = ("decoder", "detector")


def yardstick_seconds(pid: int) -> float:
    threads = Path(f"/proc/{pid}/task").iterdir()
    seconds = 0.0
    for thread in threads:
        # The threads of a clip's muxer come and go.
        with contextlib.suppress(OSError):
            if (thread / "comm").read_text().strip() in YARDSTICK_THREADS:
                seconds += int((thread / "schedstat").read_text().split()[0]) / 1e9
    return seconds


def observe(setting: Setting, service: Process, http: int) -> dict[str, float]:
    time.sleep(SETTLE_SECONDS)
    pid = service.handle.pid
    frames, cpu, began = frame_counts(http), cpu_seconds(pid), time.monotonic()
    yardstick = yardstick_seconds(pid)
    time.sleep(setting.seconds)
    yardstick = yardstick_seconds(pid) - yardstick
    frames, cpu, seconds = frame_counts(http) - frames, cpu_seconds(pid) - cpu, time.monotonic() - began
    alerts = json.loads(get(http, f"/api/events?type=alert&limit=10000&since={setting.seconds}s") or "[]")
    dropped = sum(count for (_, outcome), count in frames.items() if outcome == "dropped")
    return {
        "Clips a minute": 60 * sum("clip" in alert for alert in alerts) / seconds,
        "Dropped %": 100 * dropped / frames.total(),
        "Cores used": cpu / seconds,
        "Times decoding and detecting": cpu / yardstick,
    }


def alerts(setting: Setting) -> Iterator[Table]:
    broker, http = free_port(), free_port()
    # Everything ends by itself even if this program is killed.
    lifetime = f"{len(VARIANTS) * setting.rounds * (setting.seconds + 20) + 2 * PATIENCE_SECONDS}s"
    runs: dict[str, list[dict[str, float]]] = {name: [] for name in VARIANTS}
    with cameras_and_broker(setting, setting.reference_clip, CAMERAS, broker, lifetime) as (_, urls):
        config = write_config(setting, urls, broker, http)
        plain = config.read_text()
        command = [setting.binary, "run", "-c", config, "--duration", lifetime]
        command += ["--model", setting.model, "--fps", str(FPS), "--labels", "person"]
        with started(setting, "service", *command) as service:
            wait_for_cameras(service, http, CAMERAS)
            time.sleep(SETTLE_SECONDS)
            for number in range(setting.rounds):
                # Reversing every second round cancels a steady drift in the machine's speed.
                for name in list(VARIANTS)[:: -1 if number % 2 else 1]:
                    config.write_text(plain + VARIANTS[name])
                    runs[name].append(observe(setting, service, http))
                    say(f"alerts: round {number + 1}, {name}: {runs[name][-1]['Cores used']:.3f} cores")
    rows: list[Row] = []
    for name, measured in runs.items():
        cost = "Times decoding and detecting"
        ratios = (own[cost] / other[cost] for own, other in zip(measured, runs[PLAIN], strict=True))
        medians = {column: median(run[column] for run in measured) for column in measured[0]}
        rows.append({"Settings": name, **medians, "More CPU %": 100 * (median(ratios) - 1)})
    yield Table(f"Alerts on {CAMERAS} cameras at {FPS} fps, over {setting.seconds} s", rows)
