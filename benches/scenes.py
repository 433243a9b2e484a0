"""The footage of the `scenes` suite, and what is known to be true of it."""

from dataclasses import dataclass, field
from pathlib import Path

import truth
from setting import BenchError, Setting, ffmpeg

PLACE_IN_4K = (2304, 1152)
SECONDS_IN_4K = 15


@dataclass(frozen=True)
class Line:
    """A line across the whole picture, and its true crossings."""

    axis: str
    position: float
    direction: str
    """The direction that most objects take. Forward is left to right, or upwards."""
    crossings: int
    opposite: int = 0
    anchor: str | None = None

    @property
    def title(self) -> str:
        return f"{self.axis} = {self.position}" + (f", {self.anchor}" if self.anchor else "")

    def toml(self) -> str:
        at = self.position
        points = [[at, 0], [at, 1]] if self.axis == "x" else [[0, at], [1, at]]
        anchor = f', anchor = "{self.anchor}"' if self.anchor else ""
        return f'lines."{self.title}" = {{ points = {points}{anchor} }}\n'


# The clips' counts are model-labelled. Those of the reference job follow from its labelled tracks.
LINES = {
    "highway": (Line("y", 0.5, "backward", 28),),
    "motorway": (Line("y", 0.5, "backward", 11), Line("y", 0.75, "backward", 11)),
    "one-by-one-person-detection": (Line("y", 0.58, "forward", 6, anchor="center"),),
    "reference": (Line("x", 0.5, "backward", 18, opposite=14),),
}


@dataclass(frozen=True)
class Scene:
    name: str
    clip: Path
    boxes: truth.Truth
    ignored: truth.Ignored = field(default_factory=dict)
    in_mean: bool = False

    @property
    def labels(self) -> list[str]:
        return truth.model_labels(self.boxes) or ["person", "motorcycle", *truth.VEHICLES]

    @property
    def has_tracks(self) -> bool:
        return any(item.identity is not None for items in self.boxes.values() for item in items)

    @property
    def lines(self) -> tuple[Line, ...]:
        return LINES.get(self.name, ())


def chosen_scenes(setting: Setting) -> list[Scene]:
    """Those whose names start with a word of --scenes, or all. A whole name chooses only itself."""
    files = {clip.stem: clip for folder in ("scenes", "clips") for clip in sorted(setting.data.glob(f"{folder}/*.mp4"))}
    names = [*files, "reference", "4k"]
    wanted = set()
    for word in setting.scenes or names:
        matches = [word] if word in names else [name for name in names if name.startswith(word)]
        if not matches:
            raise BenchError(f"there is no scene called {word}; choose from {', '.join(names)}")
        wanted.update(matches)
    made = {"reference": reference, "4k": reference_in_4k}
    return [from_file(files[name]) if name in files else made[name](setting) for name in names if name in wanted]


def from_file(clip: Path) -> Scene:
    labels = clip.with_suffix(".jsonl")
    if not labels.exists():
        return Scene(clip.stem, clip, {})
    boxes, ignored = truth.from_json_lines(labels), truth.ignored_from_json_lines(labels)
    return Scene(clip.stem, clip, boxes, ignored, in_mean=clip.parent.name == "scenes")


def reference(setting: Setting) -> Scene:
    return Scene("reference", setting.reference_clip, truth.from_mot(setting.data_file("pets/gt.txt")))


def reference_in_4k(setting: Setting) -> Scene:
    """Short and off centre, so that a gate has little time to find where the people are."""
    people = truth.from_mot(setting.data_file("pets/gt.txt"), PLACE_IN_4K)
    left, top = PLACE_IN_4K
    options = f"-t {SECONDS_IN_4K} -vf pad=3840:2160:{left}:{top}:gray"
    encode = "-c:v libx264 -preset veryfast -bf 0 -g 20 -crf 23 -pix_fmt yuv420p"
    target = setting.cache / f"vtest-4k-{left}-{top}-{SECONDS_IN_4K}s.mp4"
    return Scene("4k", ffmpeg(setting.assets / "vtest.avi", f"{options} {encode}", target), people)
