"""The systems that are compared. Each prints one detection message per sampled frame."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from setting import Setting

HERE = Path(__file__).parent
FPS = 5
CONFIDENCE = 0.35


@dataclass(frozen=True)
class Contender:
    name: str
    title: str
    program: Literal["stock", "ultralytics", "watchpost"]
    options: str = ""
    detects: bool = True

    def command(
        self, setting: Setting, source: Path, labels: list[str], confidence: float = CONFIDENCE, fps: int = FPS
    ) -> list[str]:
        """The command that analyses a file or a folder. No labels means all."""
        environment = setting.cache / "bench-ultralytics"
        programs: dict[str, list[str | Path]] = {
            "stock": [sys.executable, HERE / "stock.py"],
            "ultralytics": [
                *(environment / "bin/python", HERE / "ultralytics_openvino.py"),
                *("--cache", environment, "--calibration", setting.data / "coco/images"),
            ],
            "watchpost": [setting.binary, "analyze", "--threads", "1"],
        }
        job = [source, "--model", setting.model, "--fps", fps, "--confidence", confidence]
        job += ["--labels", ",".join(labels)] if labels else []
        return [str(word) for word in [*programs[self.program], *job, *self.options.split()]]


CONTENDERS = {
    contender.name: contender
    for contender in (
        Contender("stock", "Stock: OpenCV, ONNX Runtime FP32", "stock"),
        Contender("ultralytics", "Ultralytics, OpenVINO default", "ultralytics"),
        Contender("ultralytics-int8", "Ultralytics, OpenVINO INT8", "ultralytics", "--int8"),
        Contender("fp32", "watchpost `--gate off --precision fp32`", "watchpost", "--gate off --precision fp32"),
        Contender("int8", "watchpost `--gate off --precision int8`", "watchpost", "--gate off --precision int8"),
        Contender("whole", "watchpost `--gate off`", "watchpost", "--gate off"),
        Contender("small", "watchpost `--gate off --size 416`", "watchpost", "--gate off --size 416"),
        Contender("frame", "watchpost `--gate frame`", "watchpost", "--gate frame"),
        Contender("default", "watchpost, defaults", "watchpost"),
        Contender("decode", "Decoding alone", "watchpost", "--decode-only", detects=False),
    )
}


def choose(setting: Setting, usual: str) -> list[Contender]:
    """Those that --only names, else a suite's usual ones."""
    if setting.only:
        return [CONTENDERS[name] for name in setting.only]
    chosen = (CONTENDERS[name] for name in usual.split())
    return [contender for contender in chosen if setting.ultralytics or contender.program != "ultralytics"]


def choose_watchpost(setting: Setting, usual: str) -> list[Contender]:
    """For suites that need tracks or cameras, which the baselines lack."""
    return [contender for contender in choose(setting, usual) if contender.program == "watchpost" and contender.detects]
