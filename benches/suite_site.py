"""A site of 1080p cameras that are quiet for nine tenths of the time."""

import contextlib
import dataclasses
import json
import os
import subprocess
import time
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from statistics import median

from contenders import FPS
from measure import Message, cpu_seconds, peak_mib
from report import Row, Table
from setting import Setting, ffmpeg, say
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

CYCLE_SECONDS = 100
BUSY_SECONDS = 10
QUIET_PART_SECONDS = 10
# An encoder takes this long to settle on its bitrate.
LEAD_SECONDS = 8
KEYFRAME_SECONDS = 2
CAMERA = "scale=1920:1440,crop=1920:1080:0:180,fps=25,noise=alls=6:allf=t"
ENCODER = (
    f"-c:v libx264 -preset veryfast -bf 0 -g {25 * KEYFRAME_SECONDS} -sc_threshold 0 -pix_fmt yuv420p "
    "-b:v 4M -minrate 4M -maxrate 4M -bufsize 4M"
)
SUB_STREAM = "-vf scale=640:360,fps=15 -c:v libx264 -preset veryfast -bf 0 -g 30 -sc_threshold 0 -b:v 500k"
# Long enough for the start to be over, and for cameras that may sleep to have fallen asleep.
SETTLE_SECONDS = 25
MOST_DROPPED_PERCENT = 5
# A node that drops more than this lets its cameras sleep.
MOST_DROPPED_PERCENT_AWAKE = 2
USABLE_CORES = 0.85 * len(os.sched_getaffinity(0))
SAME_START_SECONDS = 0.5


@dataclasses.dataclass(frozen=True)
class Build:
    title: str
    binary: Path
    options: tuple[str, ...] = ()
    most_dropped_percent: float = MOST_DROPPED_PERCENT


@dataclasses.dataclass(frozen=True)
class Watch:
    """What a service did in the measured time."""

    row: Row
    cores: float
    dropped_percent: float
    starts: list[tuple[float, Message]]
    """Each with the time at which the subscriber got it."""
    stream_seconds: dict[str, tuple[float, float]]
    """How far each camera had got at the beginning and at the end."""


def site(setting: Setting) -> Iterator[Table]:
    quiet, cycle = make_clips(setting)
    tables = setting.scenes or ("cost", "awake", "asleep")
    ours = Build("watchpost, defaults", setting.binary)
    asleep = Build("watchpost `--sleep always`", setting.binary, ("--sleep", "always"))
    baseline = [Build("baseline, defaults", setting.baseline)] if setting.baseline else []
    if "cost" in tables:
        sub_stream = ffmpeg(quiet, SUB_STREAM, quiet.with_name("sub-stream.mp4"))
        cases = [("1080p", quiet, build) for build in [*baseline, ours, asleep]] + [("640x360", sub_stream, ours)]
        yield Table("One quiet camera", [quiet_cost(setting, *case) for case in cases])
    if "awake" in tables:
        awake = Build("watchpost `--sleep never`", setting.binary, ("--sleep", "never"), MOST_DROPPED_PERCENT_AWAKE)
        yield Table("The most cameras that stay awake", [most_cameras(setting, awake, cycle)])
    if "asleep" in tables:
        rows = [most_cameras(setting, build, cycle) for build in [*baseline, ours]]
        yield Table("The most cameras with sleep", rows)


def quiet_cost(setting: Setting, stream: str, clip: Path, build: Build) -> Row:
    count = 4
    cores = watch(dataclasses.replace(setting, seconds=QUIET_PART_SECONDS), build, clip, count).cores / count
    return {"System": build.title, "Stream": stream, "CPU ms a second": 1000 * cores}


def make_clips(setting: Setting) -> tuple[Path, Path]:
    """The reference clip's street without its people, and a cycle that ends with ten seconds of them."""
    folder = setting.cache / "site"
    folder.mkdir(exist_ok=True)
    empty = ffmpeg(
        setting.reference_clip, "-vf framestep=15,tmedian=radius=25 -frames:v 1 -update 1", folder / "empty.png"
    )
    length = LEAD_SECONDS + QUIET_PART_SECONDS
    encoded = ffmpeg(empty, f"-vf loop=-1:1,{CAMERA} -t {length} {ENCODER}", folder / "encoded.mp4")
    quiet = ffmpeg(encoded, f"-ss {LEAD_SECONDS} -c copy", folder / "quiet.mp4")
    busy = ffmpeg(setting.reference_clip, f"-vf {CAMERA} -t {BUSY_SECONDS} {ENCODER}", folder / "busy.mp4")
    parts = [quiet] * ((CYCLE_SECONDS - BUSY_SECONDS) // QUIET_PART_SECONDS) + [busy]
    listing = folder / "cycle.ffconcat"
    listing.write_text("ffconcat version 1.0\n" + "".join(f"file {part.name}\n" for part in parts))
    return quiet, ffmpeg(listing, "-c copy", folder / "cycle.mp4")


def most_cameras(setting: Setting, build: Build, clip: Path) -> Row:
    """Guesses from the CPU time of ten cameras, and then steps up or down until the answer changes."""
    held: dict[int, Watch] = {}
    failed: list[int] = []
    count = 10
    while count > 0 and count not in held and count not in failed:
        result = watch(setting, build, clip, count)
        step = max(1, count // 12)
        if result.dropped_percent >= build.most_dropped_percent:
            failed.append(count)
            count -= step
        else:
            held[count] = result
            count = max(count + step, int(count * USABLE_CORES / result.cores))
        if held and failed:
            most, fewest = max(held), min(failed)
            count = most if fewest - most <= step else (most + fewest) // 2
    if not held:
        return {"System": build.title, "Cameras": 0}
    most = max(held)
    row: Row = {"System": build.title, "Cameras": most}
    return row | held[most].row | missed(setting, clip, most, held[most])


def command(setting: Setting, build: Build, *arguments: object) -> list[object]:
    return [build.binary, *arguments, "--model", setting.model, "--fps", FPS, "--labels", "person", *build.options]


@contextlib.contextmanager
def running(setting: Setting, build: Build, clip: Path, count: int) -> Iterator[tuple[Process, int, int]]:
    """Yields the service, its port and the broker's."""
    broker, http = free_port(), free_port()
    # Everything ends by itself even if this program is killed.
    lifetime = f"{setting.seconds + 3 * PATIENCE_SECONDS}s"
    with cameras_and_broker(setting, clip, count, broker, lifetime) as (_, urls):
        config = write_config(setting, urls, broker, http)
        with started(setting, "service", *command(setting, build, "run", "-c", config, "--duration", lifetime)) as it:
            it.wait_until("/readyz", lambda: get(http, "/readyz") is not None)
            wait_for_cameras(it, http, count)
            time.sleep(SETTLE_SECONDS)
            yield it, http, broker


def watch(setting: Setting, build: Build, clip: Path, count: int) -> Watch:
    with running(setting, build, clip, count) as (service, http, broker):
        pid = service.handle.pid
        subscribe = ["-h", "127.0.0.1", "-p", broker, "-t", "watchpost/+/events", "-F", "%U %p"]
        with started(setting, "subscriber", "mosquitto_sub", *subscribe, "-W", setting.seconds + 10) as subscriber:
            before, cpu_before, began = frame_counts(http), cpu_seconds(pid), time.monotonic()
            time.sleep(setting.seconds)
            after, cpu, seconds = frame_counts(http), cpu_seconds(pid) - cpu_before, time.monotonic() - began
        memory = peak_mib(pid)
    names = {name for name, _ in after}
    outcomes = ("examined", "skipped", "dropped")
    progress = {name: tuple(sum(it[name, kind] for kind in outcomes) / FPS for it in (before, after)) for name in names}
    frames = after - before
    # A camera that has fallen behind or is offline drops frames without counting them.
    expected = max(frames.total(), 0.97 * count * FPS * seconds)
    dropped = 100 * (1 - sum(frames[name, kind] for name in names for kind in outcomes[:2]) / expected)
    lines = [line.split(" ", 1) for line in subscriber.output.read_text().split("\n")[:-1]]
    events = [(float(received), json.loads(text)) for received, text in lines]
    say(f"site: {build.title}, {count} cameras: {cpu / seconds:.2f} cores, {dropped:.1f}% dropped, {memory:.0f} MiB")
    return Watch(
        row={"Dropped %": dropped, "Cores used": cpu / seconds, "RSS MiB": memory},
        cores=cpu / seconds,
        dropped_percent=dropped,
        starts=[(received, event) for received, event in events if event["type"] == "object.start"],
        stream_seconds={name: (first, last) for name, (first, last) in progress.items()},
    )


def missed(setting: Setting, clip: Path, count: int, result: Watch) -> Row:
    """Compares the starts of the visits that lay wholly in the measured time with those of `analyze`, awake."""
    analyze = command(setting, Build("", setting.binary), "analyze", clip, "--events", "--sleep", "never")
    events = map(json.loads, subprocess.check_output(list(map(str, analyze)), stderr=subprocess.DEVNULL).splitlines())
    wanted = [event["stream_time"] for event in events if event["type"] == "object.start"]
    visits = visits_missed = starts_missed = 0
    for index in range(count):
        offset = CYCLE_SECONDS * index // count // KEYFRAME_SECONDS * KEYFRAME_SECONDS
        first, last = result.stream_seconds[f"cam{index}"]
        found = [event["stream_time"] for _, event in result.starts if event["camera"] == f"cam{index}"]
        for lap in range(int(last + offset) // CYCLE_SECONDS + 1):
            due = [lap * CYCLE_SECONDS + start - offset for start in wanted]
            if first + KEYFRAME_SECONDS < min(due) and max(due) < last - KEYFRAME_SECONDS:
                visits += 1
                visits_missed += not any(min(due) - SAME_START_SECONDS <= it <= max(due) for it in found)
                starts_missed += sum(all(abs(it - start) > SAME_START_SECONDS for it in found) for start in due)
    delays = [at - datetime.fromisoformat(event["time"]).timestamp() for at, event in result.starts]
    return {
        "Visits missed": f"{visits_missed} of {visits}",
        "Starts missed or off": f"{starts_missed} of {visits * len(wanted)}",
        "Median delay s": median(delays) if delays else None,
        "Longest delay s": max(delays, default=None),
    }
