"""Starts this machine's processes of a run from Accelerate's config file."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import yaml

from envs.core.errors import EnvlabError
from envs.core.ports import free_port
from training.hub.distribution import PACKAGES

GC_THRESHOLD = (50_000, 20, 20)  # At the default, a third of importing the model libraries is collection.
STARTER = "ENVLAB_STARTER"
WAIT_SECONDS = 6 * 3600  # The other processes wait through all that process 0 does alone.


def read_config(path: str) -> dict[str, Any]:
    try:
        config = yaml.safe_load(Path(path).read_text("utf-8-sig"))
        kind, processes = config["distributed_type"], int(config["num_processes"])
        machines = int(config.get("num_machines", 1))
    except (OSError, ValueError, TypeError, KeyError, yaml.YAMLError) as error:
        raise EnvlabError(
            f"{path} is not Accelerate's config ({error}). Write one with `accelerate config`."
        ) from error
    if kind not in ("NO", "MULTI_CPU", "MULTI_GPU") or machines < 1 or processes < 1 or processes % machines:
        raise EnvlabError(f"{path} asks for {kind} on {processes} processes. envlab runs DDP: MULTI_GPU or MULTI_CPU.")
    if config.get("mixed_precision") not in (None, "no", False, "bf16"):
        raise EnvlabError(f"{path} sets mixed_precision. Set it to no, and use `model.precision`.")
    return config


def start_processes(path: str | None, folder: str = "") -> "subprocess.Popen[bytes]":
    """Without a config, one process. `folder` is the run's, on the machine that has it."""
    program = ["-m", "training.pipeline.ranks", folder]
    settings = {STARTER: str(os.getpid()), "PYTHONPATH": str(PACKAGES), "PYTHONSAFEPATH": "1"}
    if path is None or (config := read_config(path))["distributed_type"] == "NO":
        return subprocess.Popen([sys.executable, *program], env=os.environ | settings)
    machines = int(config.get("num_machines", 1))
    port = config.get("main_process_port") or (free_port() if machines == 1 else 29500)
    each = int(config["num_processes"]) // machines
    if config["distributed_type"] == "MULTI_CPU":
        # Accelerate's launcher needs MPI for CPUs. Torch's does not, and Accelerate joins its processes.
        launcher = ["torch.distributed.run", f"--nnodes={machines}", f"--nproc-per-node={each}"]
        launcher += [f"--node-rank={config.get('machine_rank', 0)}", f"--master-port={port}"]
        launcher += [f"--master-addr={config.get('main_process_ip') or '127.0.0.1'}"]
        launcher += [f"--rdzv-conf=timeout={WAIT_SECONDS}"]
        threads = os.environ.get("OMP_NUM_THREADS") or max(1, (os.cpu_count() or 1) // each)
        settings |= {"ACCELERATE_USE_CPU": "true", "CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": str(threads)}
    else:
        launcher = ["accelerate.commands.launch", f"--config_file={path}", f"--main_process_port={port}"]
        launcher += ["--mixed_precision=no", f"--rdzv_conf=timeout={WAIT_SECONDS}"]
    return subprocess.Popen([sys.executable, "-m", *launcher, *program], env=os.environ | settings)
