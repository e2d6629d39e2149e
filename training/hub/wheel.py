"""envlab as a wheel, made from its own files. An install or a Space has no project for a build tool to work on."""

import base64
import hashlib
import io
from importlib import metadata
from typing import NamedTuple
from zipfile import ZIP_DEFLATED, ZipFile

from training.hub.distribution import own_files, requirements

UNKNOWN_VERSION = "0"  # A Space runs envlab without installing it.


class Wheel(NamedTuple):
    name: str
    content: bytes


def build_wheel() -> Wheel:
    version = next((found.version for found in metadata.distributions(name="envlab")), UNKNOWN_VERSION)
    info = f"envlab-{version}.dist-info"
    lines = [line.strip() for line in requirements(gpu=False).splitlines()]
    requires = "".join(f"Requires-Dist: {line}\n" for line in lines if line and not line.startswith(("#", "-")))
    about = f"Metadata-Version: 2.1\nName: envlab\nVersion: {version}\nRequires-Python: >=3.11\n{requires}"

    files = {name: path.read_bytes() for name, path in own_files().items()}
    files[f"{info}/METADATA"] = about.encode()
    files[f"{info}/WHEEL"] = b"Wheel-Version: 1.0\nGenerator: envlab\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    files[f"{info}/entry_points.txt"] = b"[console_scripts]\nenvlab = envlab.__main__:main\n"
    record = "".join(f"{name},sha256={_digest(content)},{len(content)}\n" for name, content in files.items())
    files[f"{info}/RECORD"] = f"{record}{info}/RECORD,,\n".encode()

    buffer = io.BytesIO()
    with ZipFile(buffer, "w", ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return Wheel(f"envlab-{version}-py3-none-any.whl", buffer.getvalue())


def _digest(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
