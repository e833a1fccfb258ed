"""Readies torch.distributed in the ranks of a group, as it is readied in a trial's."""

import importlib.util
import itertools
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .. import _core
from .session import Session


class GroupRank:
    """Stands where `ProcessGroup` expects a trial."""

    def __init__(self, session: Session) -> None:
        self.rank, self.world_size, self.threads, self._gpus = _core.own_place()
        device = os.environ["CORRAL_DEVICE"].partition(":")[2]
        self.device = int(device) if device else None
        self._port = _core.agree_on_port()
        # The ranks' parent is their keeper, of which a restart makes a new one.
        stem = session.cluster.folder() / f"group-{os.getppid()}-{self._port}"
        self._paths = (Path(f"{stem}-{number}") for number in itertools.count())
        self._process_group: Any = None

    def join(self) -> None:
        """Sets torchrun's variables, and makes the default process group if there is a PyTorch."""
        variables = {
            "RANK": self.rank,
            "LOCAL_RANK": self.rank % len(self._gpus) if self._gpus else self.rank,
        }
        variables |= {
            "WORLD_SIZE": self.world_size,
            "LOCAL_WORLD_SIZE": self.world_size,
            "MASTER_PORT": self._port,
        }
        os.environ.update(
            {name: str(value) for name, value in variables.items()}, MASTER_ADDR="127.0.0.1"
        )
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
        if importlib.util.find_spec("torch") is not None:
            from .._distributed import ProcessGroup

            self._process_group = ProcessGroup(lambda: None)
            self._process_group.enter(self, keep_settings=False)

    def enter_thread(self) -> None:
        """CUDA's current device is set for each thread."""
        if self._process_group is not None and self.device is not None:
            sys.modules["torch"].cuda.set_device(self.device)

    def leave(self) -> None:
        if self._process_group is not None:
            self._process_group.leave()

    def govern(
        self,
        cap: Callable[[float], None],
        use: Callable[[], tuple[int, int]],
        free: Callable[[], int],
        /,
    ) -> None:
        """As in Ray, an actor's share of a GPU does not cap its memory."""

    def new_shared_path(self) -> Path:
        return next(self._paths)

    def refuse_shared_gpus(self) -> None:
        if 0 < len(self._gpus) < self.world_size:
            raise _core.InvalidInput("NCCL needs a GPU for each rank; give the group num_gpus=1")

    def warn(self, text: str, /) -> None:
        print(f"warning: {text}", file=sys.stderr)
