"""Scores the defaults on four MinAtar games after a million steps."""

from benchmarks.training.cases import Case, run_cases

GAMES = ("Breakout", "Asterix", "Freeway", "SpaceInvaders")


def game(name: str, target: float | None = None) -> Case:
    env = "benchmarks.training.environments:minatar"
    return Case(env, 1_000_000, target, (f"env.kwargs.game={name}",), name)


# Freeway's episodes have 2,500 steps, so more evaluations would cost as much as the training.
CASES = [game(name).but("eval.every=200000") for name in GAMES]


def main() -> None:
    run_cases("minatar", __doc__, CASES)


if __name__ == "__main__":
    main()
