"""Prints the settings as spark-defaults.conf and `spark-submit --properties-file` take them."""

import argparse
import sys

from barge.errors import Error
from barge.spark import conf


def _escaped(value: str) -> str:
    return value.replace("\\", "\\\\").replace("\n", "\\n")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m barge.spark", description=__doc__)
    parser.add_argument("--socket", action="append", help="the daemon's socket on every host")
    parser.add_argument("--jar", help="the path of barge-spark.jar on every host")
    try:
        settings = conf(**vars(parser.parse_args()))
    except Error as error:
        sys.exit(str(error))
    for key, value in settings.items():
        print(key, _escaped(value))


if __name__ == "__main__":
    main()
