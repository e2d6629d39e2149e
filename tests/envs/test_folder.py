import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import psutil
import pytest

from envs.connect.folder import FolderServer
from envs.errors import Unreachable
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
    environment, server = connected(str(folder)), FolderServer.shared(folder, None)
    server.process.kill()
    server.process.wait()
    assert scores(environment) == [2.0] * 6
    assert "ready" in server.log()


def test_the_server_ends_when_envlab_is_killed(folder):
    script = f"""
from envs.connect.folder import FolderServer, Path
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
