"""Line counts against the true ones, at several sampling rates."""

import subprocess
from collections import Counter

from report import Row
from scenes import Line, Scene
from setting import Setting, say
from systems import System

BAD_CONFIG = 2


def crossing_rows(setting: Setting, scene: Scene, systems: list[System]) -> list[Row]:
    """A cell holds the crossings in the usual direction, and then those against it."""
    config = setting.scratch / f"{scene.name}.toml"
    lines = "".join(line.toml() for line in scene.lines)
    config.write_text(f'[cameras.scene]\nurl = "rtsp://127.0.0.1/unused"\n{lines}')
    rows: dict[Line, list[Row]] = {line: [] for line in scene.lines}
    for system in systems:
        check = subprocess.run([system.setting.binary, "check", "-c", config], capture_output=True, text=True)
        lacks_anchor = check.returncode == BAD_CONFIG and "anchor" in check.stderr
        cells: dict[Line, Row] = {line: {f"{fps} fps": "n/a" for fps in setting.rates} for line in scene.lines}
        for fps in () if lacks_anchor else setting.rates:
            say(f"{scene.name}: counting at {fps} fps with {system.title}")
            options = ("--events", "-c", str(config), "--camera", "scene")
            events = system.analyze(scene.clip, scene.labels, *options, fps=fps).messages
            crossings = [event for event in events if event["type"] == "line.cross"]
            for line in scene.lines:
                usual = Counter(one["direction"] == line.direction for one in crossings if one["line"] == line.title)
                cells[line][f"{fps} fps"] = f"{usual[True]} / {usual[False]}"
        for line in scene.lines:
            heading: Row = {"Scene": scene.name, "Line": line.title, "System": system.title}
            rows[line].append(heading | {"Truth": f"{line.crossings} / {line.opposite}"} | cells[line])
    return [row for line in scene.lines for row in rows[line]]
