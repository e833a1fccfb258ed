"""A TPE study in two rounds, from a script. It needs no PyTorch.

python examples/python/two_rounds.py --simulate 4
"""

import argparse

import corral


def descend(trial: corral.Trial) -> None:
    """Gradient descent with momentum, on x squared."""
    state = {"x": 5.0, "velocity": 0.0}
    trial.track(state=state)
    for _ in range(trial.iteration, 20):
        state["velocity"] = trial.config["momentum"] * state["velocity"] - 2 * state["x"]
        state["x"] += trial.config["lr"] * state["velocity"]
        trial.report(loss=state["x"] ** 2)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--simulate", type=int, metavar="GPUS")
    parser.add_argument("--out")
    arguments = parser.parse_args()

    first = corral.run(
        descend,
        metric="loss",
        mode="min",
        search="tpe",
        trials=16,
        space={"lr": corral.loguniform(1e-4, 1e-2), "momentum": corral.uniform(0, 0.9)},
        max_failures=1,
        simulate=arguments.simulate,
        out=arguments.out,
    )
    print("round 1:", first.best)

    # The best rate lies at the top of the range, so widen it. TPE keeps what it has learnt.
    wider = {"lr": corral.loguniform(1e-4, 1), "momentum": corral.uniform(0, 0.9)}
    second = corral.resume(first.folder, trials=40, space=wider)
    print("round 2:", second.best)


if __name__ == "__main__":
    main()
