"""Registers `hydra/sweeper=corral`."""

from typing import Any

from hydra.core.config_store import ConfigStore
from hydra.plugins.sweeper import Sweeper

# Hydra lets an override set only a key that exists, unless it begins with a plus.
_KEYS = (
    *("params", "trials", "seed", "search", "policy", "initial", "max_concurrent", "max_failures"),
    *("repeats", "judge_by", "pack", "unit", "log_to", "simulate", "topology", "devices", "out"),
)
_MAPS = {
    "resources": ("gpus", "cpus", "memory", "ranks"),
    "stop": ("iterations", "steps", "time", "target", "plateau"),
    "timeout": ("iteration", "trial", "study", "grace"),
}


class CorralSweeper(Sweeper):
    """Its keys are a study's, and `params` holds overrides as for Hydra's own sweeper."""

    def __init__(self, **keys: Any) -> None:
        self._keys = keys

    def setup(self, *, hydra_context: Any, task_function: Any, config: Any) -> None:
        self.hydra_context, self.config, self._task = hydra_context, config, task_function

    def sweep(self, arguments: list[str]) -> Any:
        from corral import Error
        from corral._hydra_sweep import sweep

        try:
            return sweep(self.hydra_context, self._task, self.config, self._keys, arguments)
        except Error as error:
            raise SystemExit(f"hydra.sweeper: {error}") from None


ConfigStore.instance().store(
    group="hydra/sweeper",
    name="corral",
    provider="corral",
    node={
        "_target_": f"{__name__}.CorralSweeper",
        "_convert_": "all",
        "metric": "value",
        "mode": "min",
        **dict.fromkeys(_KEYS),
        **{name: dict.fromkeys(keys) for name, keys in _MAPS.items()},
    },
)
