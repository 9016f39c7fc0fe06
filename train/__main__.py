import sys

from emnist_io.commands import run_command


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
    sys.exit(run_command(lambda: main(sys.argv[1:])))
