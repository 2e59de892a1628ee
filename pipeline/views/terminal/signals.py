"""The signals that ask a command to end. Every command loads this, so it imports nothing large."""

import signal

ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def interrupt_on_signals() -> None:
    """Makes SIGTERM and a closed terminal raise `KeyboardInterrupt`, as Ctrl-C does.

    Either one stays ignored if it already is, so that `nohup` keeps its effect.
    """
    for number in ENDING_SIGNALS:
        if number == signal.SIGINT or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
