import signal
import sys

from emnist_io.cli.console import run_command


def main(argv: list[str]) -> None:
    if argv[:1] == ["predict"]:
        from .predict import predict

        predict(argv[1:])
        return
    from .settings import parse

    settings = parse(argv)
    from .run import run  # after parsing, so that --help does not wait for Lightning

    run(settings)


if __name__ == "__main__":
    # Let Ctrl-C end the process at once: a KeyboardInterrupt can be lost in a finalizer. Checkpoints are atomic.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(run_command(lambda: main(sys.argv[1:])))
