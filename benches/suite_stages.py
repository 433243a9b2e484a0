"""Second models: their accuracy, and what they add to the reference job."""

import contextlib
import io
import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import onnxruntime
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import reidentification
from contenders import FPS
from measure import Message, Run, run, run_together
from report import Row, Table
from setting import Setting, ffmpeg, say
from suite_cost import OPENING_FRAMES, ms_per_frame

FIGURES = (("yolo11n-pose_qdq", "keypoints", "keypoints", 640), ("yolov8n-seg_int8", "masks", "segm", 320))
CLASSIFIER_SIDE = 224


def analyze(setting: Setting, sources: list[Path], stages: dict[str, str], *flags: str) -> list[str]:
    """`stages` holds the keys of each."""
    tables = "".join(f"[stages.{name}]\n{keys}\n" for name, keys in stages.items())
    text = f"{tables}[cameras.file]\nurl = 'unused.mp4'\nstages = {json.dumps(list(stages))}\n"
    config = setting.scratch / f"stages-{abs(hash(text))}.toml"
    config.write_text(text)
    options = ["-c", config, "--model", setting.model, "--fps", FPS, "--threads", 1, *flags]
    return list(map(str, [setting.binary, "analyze", *sources, *options]))


def classifier_keys(setting: Setting) -> str:
    model = setting.data_file("models/squeezenet_fp16.onnx")
    return f"model = {json.dumps(str(model))}\nchannels = 'bgr'\npixel_range = 255"


def embedder_keys(setting: Setting) -> str:
    return f"model = {json.dumps(str(setting.data_file('models/osnet_x0_25_msmt17.onnx')))}"


def figures(setting: Setting) -> Table:
    rows: list[Row] = []
    for model, labels, kind, size in FIGURES:
        with contextlib.redirect_stdout(io.StringIO()):
            labelled = COCO(setting.data_file(f"coco/{labels}.json"))
        pictures = [setting.data_file(f"coco/images/{picture['file_name']}") for picture in labelled.imgs.values()]
        for precision, confidence in (("fp32", 0.01), ("auto", 0.01), ("auto", 0.35)):
            say(f"stages: {model} in {precision}, from {confidence}")
            results = setting.scratch / "figures.json"
            flags = ["--model", setting.data_file(f"models/{model}.onnx"), "--size", size, "--coco", results]
            flags += ["--precision", precision, "--confidence", confidence]
            run(list(map(str, [setting.binary, "analyze", *pictures, *flags])))
            with contextlib.redirect_stdout(io.StringIO()):
                evaluation = COCOeval(labelled, labelled.loadRes(str(results)), kind)
                evaluation.evaluate()
                evaluation.accumulate()
                evaluation.summarize()
            row: Row = {"Model": model, "Size": size, "Precision": precision, "Confidence": confidence}
            rows.append(row | {"mAP": float(evaluation.stats[0])})
    return Table("Keypoints and masks on COCO pictures", rows)


def first_classes(setting: Setting) -> Table:
    """Python cuts the boxes that watchpost reports out of the same pictures, and resizes them as torchvision does."""
    session = onnxruntime.InferenceSession(setting.data_file("models/squeezenet_fp16.onnx"))
    folder = setting.data_file("coco/images")
    rows: list[Row] = []
    for precision in ("fp32", "auto"):
        say(f"stages: first classes in {precision}")
        same = []
        for message in run(
            analyze(setting, [folder], {"kind": classifier_keys(setting)}, "--precision", precision)
        ).messages:
            picture = Image.open(folder / f"{message['camera']}.jpg").convert("RGB")
            for found in message["objects"]:
                x1, y1, x2, y2 = (int(value + 0.5) for value in found["box"])
                crop = picture.crop((x1, y1, x2, y2)).resize((CLASSIFIER_SIDE,) * 2, Image.Resampling.BILINEAR)
                bgr_planes = np.array(crop, np.float16).transpose(2, 0, 1)[::-1]
                scores = session.run(None, {"data_0": bgr_planes[None].copy()})[0]
                same.append(found["attributes"]["kind"]["label"] == f"class{scores.argmax()}")
        rows.append({"Precision": precision, "Crops": len(same), "Same first class %": 100 * sum(same) / len(same)})
    return Table("SqueezeNet beside ONNX Runtime in Python", rows)


def identities(setting: Setting) -> Table:
    def analyzed(parts: list[Path]) -> list[Message]:
        return run(analyze(setting, parts, {"who": embedder_keys(setting)}, "--labels", "person")).messages

    return Table("Identities across a cut", list(reidentification.rows(setting, analyzed)))


def cost(setting: Setting) -> Table:
    both = {"kind": classifier_keys(setting), "who": embedder_keys(setting)}
    variants = {
        "None": {},
        "Classifier": {"kind": both["kind"]},
        "Re-identification": {"who": both["who"]},
        "Both": both,
    }
    naive = {"Both, on every box of every frame": {name: f"{keys}\nevery = '0s'" for name, keys in both.items()}}
    clip = setting.reference_clip
    opening = ffmpeg(clip, f"-an -c:v copy -frames:v {OPENING_FRAMES}", setting.scratch / "opening.mp4")
    run(analyze(setting, [opening], both, "--labels", "person"))

    def runs(source: Path, chosen: dict[str, dict[str, str]]) -> list[Run]:
        commands = [analyze(setting, [source], stages, "--labels", "person") for stages in chosen.values()]
        return run_together([partial(run, command) for command in commands])

    costs: dict[str, list[tuple[float, float]]] = {name: [] for name in variants | naive}
    for number in range(setting.rounds):
        # One round is enough for a cost that is several times the others.
        chosen = variants if number else variants | naive
        for name, short, whole in zip(chosen, runs(opening, chosen), runs(clip, chosen), strict=True):
            costs[name].append((ms_per_frame(short, whole), whole.cpu_seconds))
            say(f"stages: round {number + 1}, {name}: {costs[name][-1][0]:.1f} ms a frame")
    rows: list[Row] = []
    for name, own in costs.items():
        row: Row = {"Stages": name, "CPU ms a frame": median(per_frame for per_frame, _ in own)}
        for position, column in enumerate(("More CPU %", "More with start-up %")):
            ratios = (ours[position] / plain[position] for ours, plain in zip(own, costs["None"], strict=False))
            row[column] = 100 * (median(ratios) - 1)
        rows.append(row)
    return Table("Stages on the reference job", rows)


def stages(setting: Setting) -> Iterator[Table]:
    for table in (figures, first_classes, identities, cost):
        if not setting.scenes or table.__name__ in setting.scenes:
            yield table(setting)
