"""The script that a conductor starts with: `python -P conductor_main.py STUDY_FOLDER`."""

import sys
from pathlib import Path


def main(folder: str) -> None:
    # Together with -P, this keeps a `training` or `envs` in the user's own folder from shadowing envlab's.
    sys.path.insert(0, str(Path(__file__).resolve().parents[3]))
    from training.pipeline.worker_main import skip_openenv_web_interface

    skip_openenv_web_interface()
    from training.pipeline.studies import conductor

    conductor.main(folder)


if __name__ == "__main__":
    main(sys.argv[1])
