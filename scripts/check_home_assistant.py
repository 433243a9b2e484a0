"""Runs Home Assistant, Mosquitto and watchpost on loopback. usage: check_home_assistant.py WATCHPOST ASSETS

An automation saves the picture entity whenever the alert's event entity fires, as a notification would.
Each saved picture must be the one that the node serves for that alert.
"""

import asyncio
import contextlib
import json
import logging
import socket
import subprocess
import sys
import tempfile
import urllib.request
from collections.abc import Callable, Iterator
from pathlib import Path

from homeassistant import bootstrap, core, loader
from homeassistant.components.http import config as http_config
from homeassistant.components.network import util as network_util

ALERTS = 25
PATIENCE_SECONDS = 240
EVENT, PICTURE = "event.yard_visitor", "image.yard_visitor_picture"
COMPLAINING_LOGGERS = ("homeassistant.components.mqtt", "homeassistant.components.sensor", "homeassistant.helpers")


class Complaints(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.lines: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        if record.name.startswith(COMPLAINING_LOGGERS):
            self.lines.append(f"{record.name}: {record.getMessage()}")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextlib.contextmanager
def running(*command: object) -> Iterator[None]:
    with subprocess.Popen(list(map(str, command)), stdin=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.terminate()


async def wait_for(what: str, condition: Callable[[], object], seconds: int = 30) -> None:
    for _ in range(seconds * 5):
        if condition():
            return
        await asyncio.sleep(0.2)
    raise TimeoutError(f"gave up waiting for {what}")


def write_storage(home: Path, key: str, versions: tuple[int, int], data: object) -> None:
    (home / ".storage").mkdir(exist_ok=True)
    stored = {"key": key, "version": versions[0], "minor_version": versions[1], "data": data}
    (home / ".storage" / key).write_text(json.dumps(stored))


async def start_home_assistant(home: Path, broker: int) -> core.HomeAssistant:
    """Left to itself it would listen on every address, and load parts that call out."""
    server = http_config.HTTP_STORAGE_SCHEMA({"server_host": ["127.0.0.1"], "server_port": free_port()})
    stable = server | {"created_at": "2026-01-01T00:00:00+00:00", "error": None, "error_message": None}
    versions = (http_config.STORAGE_VERSION, http_config.STORAGE_MINOR_VERSION)
    write_storage(home, "http", versions, {"stable": stable, "pending": None, "yaml_migration_done": True})
    mqtt = {"domain": "mqtt", "entry_id": "mqtt", "title": "Mosquitto", "source": "user", "version": 1, "options": {}}
    entries = [mqtt | {"data": {"broker": "127.0.0.1", "port": broker}}]
    write_storage(home, "core.config_entries", (1, 1), {"entries": entries})
    bootstrap.DEFAULT_INTEGRATIONS = set()
    network_util.async_get_source_ip = lambda *_: "127.0.0.1"

    filename = f"{home}/saved/{{{{ trigger.to_state.attributes.id }}}}.jpg"
    automation = {
        "mode": "queued",
        "triggers": [{"trigger": "state", "entity_id": EVENT, "attribute": "id"}],
        "conditions": "{{ trigger.to_state is not none and 'id' in trigger.to_state.attributes }}",
        "actions": [{"action": "image.snapshot", "target": {"entity_id": PICTURE}, "data": {"filename": filename}}],
    }
    (home / "saved").mkdir()
    hass = core.HomeAssistant(str(home))
    hass.config.skip_pip = True
    loader.async_setup(hass)
    config = {"homeassistant": {"allowlist_external_dirs": [str(home / "saved")]}, "automation": [automation]}
    (home / "configuration.yaml").write_text(json.dumps(config))
    if not await bootstrap.async_from_config_dict(config, hass):
        raise RuntimeError("Home Assistant did not start")
    await hass.async_start()
    return hass


def node_config(assets: Path, broker: int, http: int, cameras: list[str], with_alert: bool) -> str:
    text = f"""
        node.state_dir = "state"
        http.listen = "127.0.0.1:{http}"
        mqtt = {{ url = "mqtt://127.0.0.1:{broker}", home_assistant = true }}
        [defaults]
        model = {json.dumps(str(assets / "yolov8n.onnx"))}
        labels = ["person"]
        loop = true
        zones.left.points = [[0, 0], [0.5, 0], [0.5, 1], [0, 1]]
        lines.middle = {{ points = [[0.5, 0], [0.5, 1]], names = ["in", "out"], reset = "daily" }}
    """
    text += "".join(f"\n[cameras.{name}]\nurl = {json.dumps(str(assets / 'vtest.mp4'))}" for name in cameras)
    return text + '\n[alerts.visitor]\nline = "middle"\ncameras = ["yard"]' * with_alert


def is_own_picture(saved: Path, http: int) -> bool:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://127.0.0.1:{http}/api/events/{saved.stem}/picture.jpg", timeout=5) as served:
        return bool(served.read() == saved.read_bytes())


async def check(watchpost: Path, assets: Path, home: Path) -> bool:
    broker, http, config, complaints = free_port(), free_port(), home / "watchpost.toml", Complaints()
    logging.basicConfig(level=logging.WARNING)
    logging.getLogger().addHandler(complaints)
    config.write_text(node_config(assets, broker, http, ["yard", "gate"], with_alert=False))
    # With no configuration Mosquitto listens on loopback only.
    with running("/usr/sbin/mosquitto", "-p", broker), running(watchpost, "run", "-c", config, "--duration", "10m"):
        hass = await start_home_assistant(home, broker)
        try:
            await wait_for("the cameras' entities", lambda: hass.states.get("sensor.gate_middle_in"))
            config.write_text(node_config(assets, broker, http, ["yard"], with_alert=True))
            await wait_for("the removal of a camera", lambda: not hass.states.get("sensor.gate_middle_in"))
            await wait_for(f"{ALERTS} alerts", lambda: len(list((home / "saved").iterdir())) > ALERTS, PATIENCE_SECONDS)
            saved = sorted((home / "saved").iterdir())[:ALERTS]
            own = sum([await asyncio.to_thread(is_own_picture, picture, http) for picture in saved])
            states = {state.entity_id: state.state for state in hass.states.async_all() if ".yard_" in state.entity_id}
        finally:
            await hass.async_stop()
    without_value = [entity for entity, state in states.items() if state in ("unknown", "unavailable")]
    print(f"{own} of {ALERTS} alerts in a row showed their own picture")
    print(f"{len(states) - len(without_value)} of {len(states)} entities have a value", *without_value)
    print(f"{len(complaints.lines)} complaints in Home Assistant's log", *complaints.lines, sep="\n")
    return own == ALERTS and not without_value and not complaints.lines


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="watchpost-home-assistant-") as folder:
        passed = asyncio.run(check(Path(sys.argv[1]), Path(sys.argv[2]).absolute(), Path(folder)))
    sys.exit(0 if passed else 1)
