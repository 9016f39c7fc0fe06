import signal
import sys

from emnist_io.cli.console import printing_safely, run_command


def main(argv: list[str]) -> None:
    if argv[:1] == ["predict"]:
        from .predict import predict

        return predict(argv[1:])
    if argv[:1] == ["export"]:
        from .export import export

        return export(argv[1:])
    from .settings import parse

    with printing_safely():
        settings = parse(argv)
    from .run import run  # after parsing, so that --help does not wait for Lightning

    run(settings)


def command() -> int:
    # Let Ctrl-C end the process at once: a KeyboardInterrupt can be lost in a finalizer. Checkpoints are atomic.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    return run_command(lambda: main(sys.argv[1:]))


if __name__ == "__main__":
    sys.exit(command())
