"""Times the defaults to a return of 15 on Pong, from pixels and with sticky actions."""

from benchmarks.training.cases import Case, run_cases

PONG = Case("ALE/Pong-v5", 2_000_000, 15, ("max_time=1h",))


def main() -> None:
    run_cases("pong", __doc__, [PONG], seeds=1)


if __name__ == "__main__":
    main()
