"""Makes corral a good neighbour to code that was written for other tools."""

import contextlib
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from ._core import InvalidInput

_PAGE = "docs/migrating.md has more"
OPTUNA_LINE = "corral.optuna.optimize(study, objective, n_trials=100, resources={'gpus': 1})"

_KEYWORDS = {
    "num_samples": "trials=100",
    "n_trials": "trials=100",
    "param_space": "space={'lr': corral.loguniform(1e-4, 1e-1)}",
    "config": "space={'lr': corral.loguniform(1e-4, 1e-1)}",
    "direction": "mode='min' or mode='max'",
    "directions": "metric=['loss', 'size'], mode=['min', 'min']",
    "scheduler": "policy='asha'",
    "pruner": "policy='median'",
    "search_alg": "search='auto'",
    "sampler": "search='auto'",
    "resources_per_trial": "resources={'gpus': 1}",
    "scaling_config": "resources={'gpus': 2}",
    "max_concurrent_trials": "max_concurrent=4",
    "n_jobs": "max_concurrent=4",
    "storage_path": "out='results'",
    "storage": "out='results'",
    "time_budget_s": "timeout={'study': '2h'}",
    "points_to_evaluate": "initial=[{'lr': 0.01}]",
    "tune_config": "metric='loss', mode='min', trials=100",
    "run_config": "out='results', stop={'iterations': 10}",
}
_OBJECTS = {
    "space": "space={'lr': corral.loguniform(1e-4, 1e-1), 'act': corral.choice(['relu', 'gelu'])}",
    "search": "search='auto'",
    "policy": "policy='asha'",
}
_LIBRARIES = {"ray": "Ray Tune", "optuna": "Optuna"}


def refuse_foreign_keys(keys: Mapping[str, Any]) -> None:
    """Raises InvalidInput, with the line to write, for Ray Tune's or Optuna's keywords."""
    for key in keys.keys() & _KEYWORDS.keys():
        raise InvalidInput(f"corral has no keyword '{key}'; write {_KEYWORDS[key]} ({_PAGE})")


def remedy_for(value: Any, key: str) -> str | None:
    """What to write under `key` in place of `value`, if that is Ray Tune's or Optuna's."""
    library = _LIBRARIES.get(type(value).__module__.partition(".")[0])
    if library is None or key not in _OBJECTS:
        return None
    return f"this {type(value).__name__} is {library}'s; write {_OBJECTS[key]} ({_PAGE})"


def no_such_attribute(name: str) -> AttributeError:
    """The error for an attribute that a Trial lacks."""
    if name.startswith("suggest_") or name in ("should_prune", "set_user_attr", "number", "params"):
        remedy = f"; this is an Optuna objective, so run it with {OPTUNA_LINE}"
    elif name in ("get", "items", "keys"):
        remedy = f"; {config_remedy('lr')}"
    else:
        remedy = ""
    return AttributeError(f"'Trial' object has no attribute '{name}'{remedy}", name=name)


def config_remedy(key: object) -> str:
    return (
        f"unlike in Ray Tune, the argument is a trial: write trial.config[{key!r}], "
        f"and trial.report(metrics) for tune.report ({_PAGE})"
    )


class OwnRuns:
    """The W&B and MLflow runs that a trial has open when corral unwinds it.

    Their `with` blocks take any exception for a crash. They are not ended early, since the trial's
    own clean-up may still log to them.
    """

    def __init__(self) -> None:
        self._mlflow_runs: list[str] = []

    def excuse(self) -> None:
        """Call it before unwinding."""
        if (run := getattr(sys.modules.get("wandb"), "run", None)) is not None:
            finish = run._finish
            run._finish = lambda exit_code=None, **options: finish(exit_code=0, **options)
        if fluent := sys.modules.get("mlflow.tracking.fluent"):
            self._mlflow_runs = [run.info.run_id for run in fluent._active_run_stack.get()]

    @contextlib.contextmanager
    def corrected_after(self, unwinding: type[BaseException]) -> Iterator[None]:
        try:
            yield
        except unwinding:
            for run in self._mlflow_runs:
                try:
                    sys.modules["mlflow"].MlflowClient().set_terminated(run, "FINISHED")
                except Exception as error:
                    print(f"warning: MLflow will show a failure: {error}", file=sys.stderr)
            raise
