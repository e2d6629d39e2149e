"""The bubblewrap command line, which decides what sandboxed code can see of this machine."""

import importlib.util
import os
import shutil
import sys
import sysconfig
from functools import cache
from pathlib import Path

# The document libraries, and what they import.
LIBRARIES = ("openpyxl", "et_xmlfile", "defusedxml", "docx", "pptx", "xlsxwriter", "lxml", "PIL", "typing_extensions")
LIBRARY_FOLDER = "/libraries"  # where they appear inside the sandbox
SYSTEM_PATHS = ("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/etc/ld.so.cache")


def command(seccomp_descriptor: int, folder_bytes: int) -> list[str]:
    """The words to put before a program, to run it in an empty `/folder` with Python and the libraries in view."""
    words = [shutil.which("bwrap") or "bwrap"]
    # No network, no privileges, and no sight of other processes.
    words += ["--unshare-all", "--unshare-user", "--die-with-parent", "--cap-drop", "ALL", "--hostname", "office"]
    words += ["--uid", "1000", "--gid", "1000", "--seccomp", str(seccomp_descriptor)]

    standard_library = Path(sysconfig.get_path("stdlib", vars={"installed_base": sys.base_prefix}))
    python_paths = [os.path.realpath(sys.executable), str(Path(sys.base_prefix) / "lib"), str(standard_library)]
    for path in [*SYSTEM_PATHS, *python_paths]:
        words += ["--ro-bind-try", path, path]
    # Installed packages lie inside those paths, and envlab with its answers may be one. Empty folders cover them.
    for packages in (standard_library / "site-packages", Path("/usr/lib/python3/dist-packages")):
        if packages.is_dir():
            words += ["--tmpfs", str(packages), "--remount-ro", str(packages)]
    for library in library_paths():
        words += ["--ro-bind", str(library), f"{LIBRARY_FOLDER}/{library.name}"]

    for device in ("/dev/null", "/dev/urandom"):
        words += ["--dev-bind", device, device]
    for writable in ("/folder", "/tmp"):
        words += ["--size", str(folder_bytes), "--tmpfs", writable]
    return [*words, "--remount-ro", "/", "--chdir", "/folder"]


@cache
def library_paths() -> list[Path]:
    """The package folder or module file of each of `LIBRARIES` that is installed."""
    paths = []
    for name in LIBRARIES:
        spec = importlib.util.find_spec(name)
        if spec and spec.origin:
            origin = Path(spec.origin)
            paths.append(origin.parent if origin.name == "__init__.py" else origin)
    # Pillow's wheel keeps its shared libraries beside the package.
    shared_libraries = {folder for path in paths for folder in path.parent.glob("[Pp]illow.libs")}
    return [*paths, *shared_libraries]
