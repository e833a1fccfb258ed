"""Starts one rank of a W&B sweep's trial: python -m corral.wandb_agent NAME=VALUE... -- WORD...

It does what W&B's agent would: it expands the command's macros, and fills `wandb.config`. Only the
names before the dashes count. The values come from CORRAL_CONFIG, which keeps their types.
"""

import json
import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

__all__: list[str] = []

_SITE = Path(__file__).absolute().parent / "_wandb_site"


def _value_of(name: str, config: Mapping[str, Any]) -> Any:
    """corral makes groups of dotted names, which W&B leaves whole."""
    if name in config:
        return config[name]
    groups = (name[: dot.start()] for dot in re.finditer(r"\.", name))
    group = next(group for group in groups if group in config)
    return _value_of(name[len(group) + 1 :], config[group])


def _yaml(value: Any) -> str:
    """JSON, with a point in every float, without which PyYAML reads one as text."""
    if isinstance(value, dict):
        return f"{{{', '.join(f'{_yaml(key)}: {_yaml(item)}' for key, item in value.items())}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_yaml, value))}]"
    text = json.dumps(value, ensure_ascii=False)
    return text.replace("e", ".0e") if isinstance(value, float) and "." not in text else text


def _expanded(word: str, config: dict[str, Any], json_file: Path) -> list[str]:
    pairs = [f"{name}={value}" for name, value in config.items()]
    macros = {
        "${env}": ["/usr/bin/env"],
        "${interpreter}": [sys.executable],
        "${args}": [f"--{pair}" for pair in pairs],
        "${args_no_hyphens}": pairs,
        "${args_no_equals}": [
            each for name, value in config.items() for each in (f"--{name}", str(value))
        ],
        "${args_no_boolean_flags}": [
            f"--{name}" if value is True else f"--{name}={value}"
            for name, value in config.items()
            if value is not False
        ],
        "${args_json}": [json.dumps(config)],
        "${args_json_file}": [str(json_file)],
        "${args_append_hydra}": [f"+{pair}" for pair in pairs],
        "${args_override_hydra}": [f"++{pair}" for pair in pairs],
    }
    return macros[word] if word in macros else [re.sub(r"\$\{envvar:(\w+)\}", _variable, word)]


def _variable(macro: re.Match[str]) -> str:
    if macro[1] not in os.environ:
        sys.exit(f"the sweep's command has {macro[0]}, and {macro[1]} is not set; export it")
    return os.environ[macro[1]]


def main() -> None:
    dashes = sys.argv.index("--")
    whole = json.loads(os.environ["CORRAL_CONFIG"])
    names = sorted(word.partition("=")[0] for word in sys.argv[1:dashes])
    config = {name: _value_of(name, whole) for name in names}

    json_file = Path(os.environ["CORRAL_TRIAL_DIR"], f"sweep-{os.environ.get('RANK', 0)}.json")
    json_file.write_text(json.dumps(config))
    yaml_file = json_file.with_suffix(".yaml")
    yaml_file.write_text(_yaml({name: {"value": value} for name, value in config.items()}))
    os.environ["WANDB_SWEEP_PARAM_PATH"] = str(yaml_file)
    os.environ.setdefault("WANDB_MODE", "offline")
    os.environ.setdefault("WANDB_NAME", f"trial-{os.environ['CORRAL_TRIAL_ID']}")
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(_SITE), os.getenv("PYTHONPATH")]))

    words = [each for word in sys.argv[dashes + 1 :] for each in _expanded(word, config, json_file)]
    try:
        os.execvp(words[0], words)
    except OSError as error:
        sys.exit(f"cannot run {words[0]}: {error.strerror}; correct the sweep's command")


if __name__ == "__main__":
    main()
