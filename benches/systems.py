"""The builds and settings that the `scenes` suite compares."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path

from cache import cached_run
from contenders import FPS, Contender, choose_watchpost
from measure import Run, run
from setting import Setting


@dataclass(frozen=True)
class System:
    setting: Setting
    """Its `binary` is this system's."""
    contender: Contender
    is_baseline: bool = False

    @property
    def is_cached(self) -> bool:
        return self.is_baseline and self.setting.quick

    @property
    def title(self) -> str:
        options = f"`{self.contender.options}`" if self.contender.options else "defaults"
        return f"{'baseline' if self.is_baseline else 'watchpost'}, {options}"

    def analyze(self, source: Path, labels: list[str], *options: str, fps: int = FPS) -> Run:
        command = [*self.contender.command(self.setting, source, labels, fps=fps), *options]
        return cached_run(self.setting, command) if self.is_cached else run(command)


def chosen_systems(setting: Setting) -> list[System]:
    """Whole frames take most of the time, so a quick run leaves them to the baseline, whose results are kept."""
    usual = "default" if setting.quick else "default whole"
    systems = [System(setting, contender) for contender in choose_watchpost(setting, usual)]
    if setting.baseline:
        older = dataclasses.replace(setting, binary=setting.baseline)
        systems += [System(older, contender, True) for contender in choose_watchpost(setting, "default whole")]
    return systems
