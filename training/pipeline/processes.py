"""Starts this machine's training processes, as Accelerate's config file describes them."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import yaml

from envs.core.errors import EnvlabError
from envs.core.ports import free_port
from training.hub.distribution import PACKAGES

GC_THRESHOLD = (50_000, 20, 20)  # At Python's default, a third of the time to import torch and TRL is collection.
PARENT_PID_VARIABLE = "ENVLAB_PARENT_PID"
MAX_WAIT_SECONDS = 6 * 3600  # The other processes wait through all that process 0 does alone.
TORCH_DEFAULT_PORT = 29500


def read_config(path: str) -> dict[str, Any]:
    """Reads Accelerate's config file. Raises `EnvlabError` unless it describes one process or plain DDP."""
    try:
        config = yaml.safe_load(Path(path).read_text("utf-8-sig"))
        kind = config["distributed_type"]
        processes = int(config["num_processes"])
        machines = int(config.get("num_machines", 1))
    except (OSError, ValueError, TypeError, KeyError, yaml.YAMLError) as error:
        raise EnvlabError(
            f"{path} is not Accelerate's config ({error}). Write one with `accelerate config`."
        ) from error
    is_evenly_split = machines >= 1 and processes >= 1 and processes % machines == 0
    if kind not in ("NO", "MULTI_CPU", "MULTI_GPU") or not is_evenly_split:
        raise EnvlabError(f"{path} asks for {kind} on {processes} processes. envlab runs DDP: MULTI_GPU or MULTI_CPU.")
    if config.get("mixed_precision") not in (None, "no", False, "bf16"):
        raise EnvlabError(f"{path} sets mixed_precision. Set it to no, and use `model.precision`.")
    return config | {"num_processes": processes, "num_machines": machines}


def start_processes(path: str | None, *arguments: str, program: str = "ranks") -> subprocess.Popen[bytes]:
    """Starts the program with these arguments, under the launcher that the config needs, or alone without a config."""
    config = read_config(path) if path else {"distributed_type": "NO"}
    variables = {PARENT_PID_VARIABLE: str(os.getpid()), "PYTHONPATH": str(PACKAGES), "PYTHONSAFEPATH": "1"}
    launcher = []
    if config["distributed_type"] == "MULTI_CPU":
        launcher = _torch_launcher(config)
        variables |= _cpu_variables(config)
    elif config["distributed_type"] == "MULTI_GPU":
        launcher = _accelerate_launcher(config, str(path))
    else:  # Colocated vLLM makes a process group even alone, and torch's default port may be taken.
        variables["MASTER_PORT"] = str(free_port())
    command = [sys.executable, *launcher, "-m", f"training.pipeline.{program}", *arguments]
    return subprocess.Popen(command, env=os.environ | variables)


def _accelerate_launcher(config: dict[str, Any], path: str) -> list[str]:
    return [
        "-m",
        "accelerate.commands.launch",
        f"--config_file={path}",
        f"--main_process_port={_port(config)}",
        "--mixed_precision=no",
        f"--rdzv_conf=timeout={MAX_WAIT_SECONDS}",
    ]


def _torch_launcher(config: dict[str, Any]) -> list[str]:
    """For CPUs, where Accelerate's launcher needs MPI. Torch's does not, and Accelerate joins its processes."""
    return [
        "-m",
        "torch.distributed.run",
        f"--nnodes={config['num_machines']}",
        f"--nproc-per-node={_processes_per_machine(config)}",
        f"--node-rank={config.get('machine_rank', 0)}",
        f"--master-port={_port(config)}",
        f"--master-addr={config.get('main_process_ip') or '127.0.0.1'}",
        f"--rdzv-conf=timeout={MAX_WAIT_SECONDS}",
    ]


def _cpu_variables(config: dict[str, Any]) -> dict[str, str]:
    cores_each = max(1, (os.cpu_count() or 1) // _processes_per_machine(config))
    threads = os.environ.get("OMP_NUM_THREADS") or str(cores_each)
    return {"ACCELERATE_USE_CPU": "true", "CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": threads}


def _processes_per_machine(config: dict[str, Any]) -> int:
    return config["num_processes"] // config["num_machines"]


def _port(config: dict[str, Any]) -> int:
    if config.get("main_process_port"):
        return config["main_process_port"]
    return free_port() if config["num_machines"] == 1 else TORCH_DEFAULT_PORT  # Other machines have to know it.
