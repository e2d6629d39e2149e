"""A folder that holds a server, which envlab starts itself."""

import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import psutil
import pytest

from envs.core.errors import Unreachable
from envs.sources.folder import FolderServer
from tests.policies import scores
from tests.servers.running import until

ROOT = Path(__file__).parents[2]


@pytest.fixture
def folder(tmp_path):
    """A server with one global episode, written as a package with relative imports."""
    project = tmp_path / "my_quiz"
    shutil.copytree(ROOT / "tests" / "servers", project / "tests" / "servers")
    (project / "server").mkdir()
    (project / "models.py").write_text("TURNS = 2\n")
    imports = "from ..models import TURNS\nfrom tests.servers.handwritten import http\n"
    (project / "server" / "main.py").write_text(f"{imports}print('ready')\nquiz = http(turns=TURNS)\n")
    (project / "openenv.yaml").write_text("name: quiz\napp: server.main:quiz\n")
    yield project
    FolderServer.shared(project, None).stop()


def test_a_one_slot_folder_is_started_in_copies_that_stop_with_the_connection(connected, folder):
    environment = connected(str(folder), {"env.copies": 3}, copies=True)

    def servers():
        return [child for child in psutil.Process().children() if "server.main:quiz" in child.cmdline()]

    assert environment.pool.capacity == len(servers()) == 3
    assert scores(environment, count=9) == [2.0] * 9
    environment.close()
    assert len(servers()) == 1


def test_a_crashed_server_is_started_again_and_keeps_a_log(connected, folder):
    environment = connected(str(folder))
    server = FolderServer.shared(folder, None)
    server.process.kill()
    server.process.wait()
    assert scores(environment) == [2.0] * 6
    assert "ready" in server.log()


def test_the_server_ends_when_envlab_is_killed(folder):
    script = f"""
from pathlib import Path
from envs.sources.folder import FolderServer
server = FolderServer(Path({str(folder)!r}), None)
input(server.ensure().url + "\\n")
"""
    owner = subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    url = owner.stdout.readline().strip()
    assert httpx.get(f"{url}/schema").is_success
    [server] = psutil.Process(owner.pid).children()
    owner.kill()
    owner.wait()
    until(lambda: not server.is_running() or server.status() == psutil.STATUS_ZOMBIE, 20)


def test_a_folder_that_cannot_start_says_why(connected, folder, tmp_path):
    with pytest.raises(Unreachable, match="holds no server"):
        connected(str(tmp_path))
    with pytest.raises(Unreachable, match=r"Cannot run /no/python"):
        connected(str(folder), {"env.python": "/no/python"})
    (folder / "models.py").write_text("import missing_package\n")
    with pytest.raises(Unreachable, match=r"No module named 'missing_package'.*env.python"):
        connected(str(folder))


@pytest.mark.parametrize("name", ["quiz", "quiz.v2"])
def test_a_servers_own_import_error_is_reported(connected, tmp_path, name):
    (tmp_path / name).mkdir()
    (tmp_path / name / "app.py").write_text("raise ImportError('Install chess first')\n")
    with pytest.raises(Unreachable, match="Install chess first"):
        connected(str(tmp_path / name))


@pytest.mark.parametrize(
    ("package", "manifest", "given"),
    [
        ("my_quiz", "", "."),
        ("my_quiz", "app: my_quiz.server.app:app", "."),
        ("my_quiz", "app: server.app:app", "."),
        ("src.games.my_quiz", "", "."),
        ("src.games.my_quiz", "", "src/games/my_quiz"),
    ],
)
def test_a_folder_with_a_src_layout_starts(connected, tmp_path, package, manifest, given):
    project = tmp_path / "project"
    inner = project / "src" / package.removeprefix("src.").replace(".", "/")
    shutil.copytree(ROOT / "tests" / "servers", project / "tests" / "servers")
    (inner / "server").mkdir(parents=True)
    (inner / "models.py").write_text("TURNS = 3\n")
    imports = f"from {package}.models import TURNS\nfrom tests.servers.handwritten import http\n"
    (inner / "server" / "app.py").write_text(f"{imports}app = http(turns=TURNS)\n")
    (project / "openenv.yaml").write_text(manifest)
    try:
        assert scores(connected(str(project / given)), count=1) == [3.0]
    finally:
        FolderServer.shared((project / given).resolve(), None).stop()


def test_several_servers_under_src_are_named(connected, tmp_path):
    for name in ("chess", "go"):
        (tmp_path / "src" / name).mkdir(parents=True)
        (tmp_path / "src" / name / "app.py").touch()
    with pytest.raises(Unreachable, match=r"several servers: src/chess/app.py, src/go/app.py.*openenv.yaml"):
        connected(str(tmp_path))


def test_task_ids_are_read_from_the_manifest(connected, folder):
    (folder / "openenv.yaml").write_text("app: server.main:quiz\ntasks:\n  - id: small\n  - id: large\n")
    environment = connected(str(folder))
    assert environment.tasks.train_rows == [{"level": "small"}, {"level": "large"}]
    assert "2 tasks come from openenv.yaml" in environment.assumptions[0].detail


def test_a_manifests_levels_are_used_where_its_ids_select_nothing(connected, folder):
    tasks = [{"id": f"task_{number}", "difficulty": level} for number, level in enumerate(["low", "high", "high"])]
    (folder / "openenv.yaml").write_text(f"app: server.main:quiz\ntasks: {tasks}\n")
    show = "lambda quiz: {'high': quiz.arguments.get('task_mode') == 'high'}"
    server = f"from tests.servers.handwritten import http\nquiz = http(seeded=False, show={show})\n"
    (folder / "server" / "main.py").write_text(server)
    assert connected(str(folder)).tasks.offered == [{"task_mode": "low"}, {"task_mode": "high"}]
