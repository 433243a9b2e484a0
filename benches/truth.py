"""Labelled boxes, by frame number from 0."""

import json
from dataclasses import dataclass
from pathlib import Path

Box = tuple[float, float, float, float]

VEHICLES = ("car", "bus", "truck")
"""The clips' labels call all of these `vehicle`, because models often mix them up."""


@dataclass(frozen=True)
class Labelled:
    label: str
    box: Box
    identity: int | None = None


Truth = dict[int, list[Labelled]]
Ignored = dict[int, list[Box]]
"""Parts of each frame that hold objects which were not labelled."""


def from_mot(path: Path, shift: tuple[int, int] = (0, 0)) -> Truth:
    """People in MOT format, which counts frames from 1."""
    truth: Truth = {}
    for line in path.read_text().split():
        frame, identity, left, top, width, height = map(float, line.split(",")[:6])
        left, top = left + shift[0], top + shift[1]
        person = Labelled("person", (left, top, left + width, top + height), int(identity))
        truth.setdefault(int(frame) - 1, []).append(person)
    return truth


def from_json_lines(path: Path) -> Truth:
    frames = map(json.loads, path.read_text().splitlines())
    return {
        row["frame"]: [Labelled(item["label"], tuple(item["box"]), item.get("track")) for item in row["objects"]]
        for row in frames
    }


def ignored_from_json_lines(path: Path) -> Ignored:
    frames = map(json.loads, path.read_text().splitlines())
    return {row["frame"]: [tuple(box) for box in row.get("ignore", [])] for row in frames}


def model_labels(truth: Truth) -> list[str]:
    """What to ask a COCO model for."""
    used = {item.label for items in truth.values() for item in items}
    return sorted(label for name in used for label in (VEHICLES if name == "vehicle" else [name]))
