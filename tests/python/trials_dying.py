import os
import signal


def die_after(trial, iterations):
    """If the config has `restored`, kills the last rank once after each of `iterations`."""
    due = iterations[int(os.environ["CORRAL_ATTEMPT"]) - 1 :][:1]
    is_due = trial.config.get("restored") and due == [trial.iteration]
    if is_due and trial.rank == trial.world_size - 1:
        os.kill(os.getpid(), signal.SIGKILL)
