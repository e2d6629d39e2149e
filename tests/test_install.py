import os
import shutil
import subprocess
import sys
import zipfile

from training.hub.distribution import PACKAGES, own_files


def test_the_wheel_is_whole_and_works_from_a_project_with_packages_of_the_same_names(tmp_path, tiny):
    for name in ("envlab", "envs", "training", "ui", "pyproject.toml", "requirements.txt", "README.md"):
        (tmp_path / "source").mkdir(exist_ok=True)
        (shutil.copytree if (PACKAGES / name).is_dir() else shutil.copy)(PACKAGES / name, tmp_path / "source" / name)
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.check_call([*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, tmp_path / "source"])
    [wheel] = tmp_path.glob("*.whl")
    assert set(own_files()) <= set(zipfile.ZipFile(wheel).namelist())
    subprocess.check_call([*pip, "install", "--no-deps", "--target", tmp_path / "installed", wheel])

    project = tmp_path / "project"
    for name in ("app.py", "training/__init__.py", "envs/__init__.py", "ui/__init__.py"):
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).write_text("raise SystemExit('This is the project, not envlab.')")
    settings = [f"--set=model.name={tiny}", "--set=train.steps=1", "--set=eval.episodes=2"]
    variables = os.environ | {"PYTHONPATH": f".:{tmp_path / 'installed'}"}
    command = [tmp_path / "installed" / "bin" / "envlab", "train", *settings]
    assert ": done" in subprocess.check_output(command, cwd=project, env=variables, text=True)

    script = [sys.executable, "-c", "import envlab; envlab.make_spec"]
    hidden = subprocess.run(script, cwd=project, env=variables, text=True, capture_output=True, check=False)
    assert "hides envlab's own package `training`" in hidden.stderr
