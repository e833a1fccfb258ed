"""Runs a Hydra multirun as a study."""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.singleton import Singleton
from hydra.core.utils import run_job, setup_globals
from omegaconf import OmegaConf, open_dict

from . import _driver, _space
from . import hydra as for_tasks
from ._core import InvalidInput
from ._result import Result
from ._state.tracker import flattened
from ._trial import Trial

_TRIALS_OF_A_RANGE = 20


@dataclass
class Overrides:
    """A command line's overrides: those that every job gets, and the space that the others span."""

    fixed: list[str] = field(default_factory=list)
    space: dict[str, Any] = field(default_factory=dict)
    keys: dict[str, str] = field(default_factory=dict)
    """Each parameter's key as it was typed, perhaps with a plus."""
    texts: dict[tuple[str, str], str] = field(default_factory=dict)
    """By a parameter and the repr of one of its choices, that choice in Hydra's grammar."""
    is_finite: bool = True

    def add(self, override: Any) -> None:
        if not override.is_sweep_override():
            self.fixed.append(override.input_line)
            return
        key, sweep = override.get_key_element(), override.value()
        name = key.lstrip("+")
        self.keys[name] = key
        is_log = "log" in sweep.tags
        if override.is_interval_sweep():
            self.is_finite = False
            if isinstance(sweep.start, int) and isinstance(sweep.end, int):
                self.space[name] = _space.integer(sweep.start, sweep.end, log=is_log)
            else:
                kind = _space.loguniform if is_log else _space.uniform
                self.space[name] = kind(sweep.start, sweep.end)
        elif override.is_range_sweep() and _is_rising(steps := sweep.range()):
            if is_log and steps.step > 1:
                raise InvalidInput(f"{override.input_line}: a log scale has no step; drop one")
            step = None if is_log else steps.step
            self.space[name] = _space.integer(steps[0], steps[-1], step=step, log=is_log)
        else:
            # Each is parsed again, since a shuffled sweep has a new order each time.
            texts = list(dict.fromkeys(override.sweep_string_iterator()))
            values = [_plain(text) for text in texts]
            self.space[name] = _space.choice(values)
            self.texts.update(zip(((name, repr(value)) for value in values), texts, strict=True))

    def of(self, config: dict[str, Any]) -> list[str]:
        swept = [
            f"{self.keys.get(name, name)}={self.texts.get((name, repr(value)), value)}"
            for name, value in flattened(config)
        ]
        return [*self.fixed, *swept]


def _is_rising(steps: Any) -> bool:
    return isinstance(steps, range) and len(steps) > 1 and steps.step > 0


def _plain(text: str) -> Any:
    """A choice as a config shows it. A list or a dict stays text, and so is one parameter."""
    value = OverridesParser.create().parse_override(f"key={text}").value()
    is_number = isinstance(value, int | float) and math.isfinite(value)
    return value if is_number or value is None or isinstance(value, str) else text


@dataclass
class Job:
    """The trainable: one rank of one of Hydra's jobs."""

    context: Any
    task: Callable[[Any], Any]
    config: Any
    overrides: Overrides
    metrics: list[str]
    singletons: Any
    """They hold the structured configs and resolvers that the app registered as it started."""

    def __call__(self, trial: Trial) -> Any:
        Singleton.set_state(self.singletons)
        setup_globals()
        config = self.context.config_loader.load_sweep_config(
            self.config, self.overrides.of(trial.config)
        )
        with open_dict(config):
            config.hydra.job.id = config.hydra.job.num = trial.id
            if trial.rank > 0:
                config.hydra.output_subdir = None  # Rank 0 writes the job's config files.
        for_tasks._current = trial
        job = run_job(self.task, config, "hydra.sweep.dir", "hydra.sweep.subdir", self.context)
        value = job.return_value  # This raises what the task raised.
        if isinstance(value, tuple | list):
            if len(value) != len(self.metrics):
                raise InvalidInput(
                    f"the task returned {len(value)} values; list as many names in "
                    "hydra.sweeper.metric, and as many modes in hydra.sweeper.mode"
                )
            return dict(zip(self.metrics, value, strict=True))
        return value


def _given(keys: dict[str, Any]) -> dict[str, Any]:
    """Leaves out the nulls that the plug-in's config has for keys that were not set."""
    maps = {
        key: {name: part for name, part in keys[key].items() if part is not None} or None
        for key in ("resources", "stop", "timeout")
        if isinstance(keys.get(key), dict)
    }
    return {key: value for key, value in (keys | maps).items() if value is not None}


def sweep(
    context: Any,
    task: Callable[[Any], Any],
    config: Any,
    keys: dict[str, Any],
    arguments: list[str],
) -> Result:
    keys = _given(keys)
    lines = [f"{key}={value}" for key, value in keys.pop("params", {}).items()]
    parsed = OverridesParser.create(context.config_loader).parse_overrides([*lines, *arguments])
    overrides = Overrides()
    for override in {each.get_key_element().lstrip("+"): each for each in parsed}.values():
        overrides.add(override)
    if not overrides.is_finite:
        keys.setdefault("trials", _TRIALS_OF_A_RANGE)
    keys.setdefault("search", "auto" if "trials" in keys else "grid")
    metrics = keys["metric"] if isinstance(keys["metric"], list) else [keys["metric"]]

    folder = Path(config.hydra.sweep.dir).absolute()
    folder.mkdir(parents=True, exist_ok=True)
    OmegaConf.save(config, folder / "multirun.yaml")
    keys.setdefault("out", folder / "corral")
    job = Job(context, task, config, overrides, metrics, Singleton.get_state())
    result = _driver.run(job, space=overrides.space, **keys)

    if best := result.best:
        summary = {"best_params": dict(flattened(best.config)), "best_value": best.value}
        OmegaConf.save({"name": "corral"} | summary, folder / "optimization_results.yaml")
        print(f"best: job {best.id}, {best.value:g}, with", *overrides.of(best.config))
    if failed := [trial for trial in result.trials if trial.state == "failed"]:
        sys.exit(f"{len(failed)} of {len(result.trials)} jobs failed; the first: {failed[0].error}")
    return result
