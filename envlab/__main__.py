"""The `envlab` command. It puts envlab's packages before any of a project's that have the same names."""

import sys
from pathlib import Path


def main() -> None:
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
    from ui.cli import main as run

    run()


if __name__ == "__main__":
    main()
