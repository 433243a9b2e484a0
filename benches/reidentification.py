"""Cuts labelled clips in two, mirrors and darkens the second part, and scores the identities across the cut."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import truth
from measure import Message
from report import Row
from score import MATCH_IOU, iou
from setting import Setting, ffmpeg, say

# The reference clip's labels give a person who returns a new number. These pairs are model-labelled, from its frames.
SAME_PERSON = {19: 1, 13: 2, 11: 3, 12: 4, 9: 5, 10: 6, 14: 8, 15: 8, 18: 8}
# The scene, and the frames at which the first part begins, the second begins, and it ends.
CUTS = (
    ("tud-stadtmitte", 0, 60, 179),
    ("tud-stadtmitte", 0, 90, 179),
    ("tud-stadtmitte", 0, 120, 179),
    ("kitti-17", 0, 50, 145),
    ("kitti-17", 0, 72, 145),
    ("kitti-17", 0, 95, 145),
    ("reference", 0, 398, 795),
    ("reference", 0, 160, 320),
    ("reference", 100, 250, 400),
    ("reference", 450, 600, 750),
    ("reference", 560, 700, 795),
)


@dataclass(frozen=True)
class Track:
    part: int
    person: int
    """The labelled one that most of its boxes show."""
    identity: int | None
    """The last that it was given."""


def tracks(messages: list[Message], labels: truth.Truth, starts: dict[str, int], same: dict[int, int]) -> list[Track]:
    shown: dict[tuple[int, int], Counter[int | None]] = defaultdict(Counter)
    identities: dict[tuple[int, int], int] = {}
    for message in messages:
        part = list(starts).index(message["camera"])
        for found in (found for found in message["objects"] if "track" in found):
            x1, y1, x2, y2 = found["box"]
            box = (message["width"] - x2, y1, message["width"] - x1, y2) if part else (x1, y1, x2, y2)
            people = labels.get(starts[message["camera"]] + message["frame"], [])
            overlap, person = max(((iou(it.box, box), it.identity or 0) for it in people), default=(0, 0))
            shown[part, found["track"]][same.get(person, person) if overlap >= MATCH_IOU else None] += 1
            if "identity" in found:
                identities[part, found["track"]] = found["identity"]
    mostly = ((key, counts.most_common(1)[0][0]) for key, counts in shown.items())
    return [Track(key[0], person, identities.get(key)) for key, person in mostly if person is not None]


def scored(found: list[Track]) -> Row:
    by_part: list[dict[int, set[int | None]]] = [defaultdict(set), defaultdict(set)]
    people_of: dict[int, set[int]] = defaultdict(set)
    for track in found:
        by_part[track.part][track.person].add(track.identity)
        if track.identity is not None:
            people_of[track.identity].add(track.person)
    in_both = by_part[0].keys() & by_part[1].keys()
    kept = sum(bool(by_part[0][person] & by_part[1][person] - {None}) for person in in_both)
    wrong = sum(len(people) - 1 for people in people_of.values())
    return {"People in both": len(in_both), "Kept": kept, "Kept %": 100 * kept / len(in_both), "Wrong joins": wrong}


def rows(setting: Setting, analyze: Callable[[list[Path]], list[Message]]) -> Iterator[Row]:
    for scene, start, cut, end in CUTS:
        say(f"stages: {scene}, cut at {cut}")
        if scene == "reference":
            clip, labels, same = setting.reference_clip, truth.from_mot(setting.data_file("pets/gt.txt")), SAME_PERSON
        else:
            clip, same = setting.data_file(f"scenes/{scene}.mp4"), {}
            labels = truth.from_json_lines(clip.with_suffix(".jsonl"))
        parts: dict[Path, int] = {}
        for first, last, change in ((start, cut, ""), (cut, end, ",hflip,eq=brightness=-0.1:gamma=0.85")):
            options = (
                f"-vf trim=start_frame={first}:end_frame={last},setpts=PTS-STARTPTS{change} -preset ultrafast -crf 18"
            )
            parts[ffmpeg(clip, options, setting.scratch / f"{scene}-{first}-{last}-{len(parts)}.mp4")] = first
        found = tracks(analyze(list(parts)), labels, {path.stem: first for path, first in parts.items()}, same)
        row: Row = {"Scene": scene, "Frames": f"{start} to {end}", "Cut at": cut}
        yield row | scored(found)
