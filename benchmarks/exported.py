"""A run's exported model against the run itself, on the same held-out tasks: under transformers and under llama.cpp.

Usage: python -m benchmarks.exported RUN ENVIRONMENT EPISODES ENGINE...

ENVIRONMENT is the run's, as `benchmarks.learning` names it. An ENGINE is `transformers`, `bf16` (the same, with the
weights rounded to bf16), or a type of GGUF file for llama.cpp, such as `f16`, or `f16:chat` to use its chat API. For
those, LLAMA_SERVER names its `llama-server`, and LLAMA_CONVERTER its `convert_hf_to_gguf.py`. The evaluations stay in
ENVLAB_HOME.
"""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import httpx
from safetensors.torch import load_file, save_file

import training
from benchmarks.trial import print_table, source_of
from envs.core.ports import free_port
from envs.play.pool import MAX_SESSIONS
from training.evaluation.across_runs import compare_runs
from training.evaluation.pairing import Sides, pair_up
from training.evaluation.stored import final_evaluation
from training.store.report import Report


@contextlib.contextmanager
def policy_for(engine: str, folder: Path) -> Iterator[str]:
    if engine == "transformers":
        yield f"{folder}/play.py"
    elif engine == "bf16":
        rounded = shutil.copytree(folder, folder.with_name("rounded"))
        for path in folder.glob("*.safetensors"):
            weights = {name: weight.bfloat16() for name, weight in load_file(path).items()}
            save_file(weights, rounded / path.name, {"format": "pt"})
        yield f"{rounded}/play.py"
    else:
        file_type, _, route = engine.partition(":")
        config = json.loads((folder / "play.json").read_text("utf-8")) | {"always_chat": route == "chat"}
        (folder / "play.json").write_text(json.dumps(config), "utf-8")
        with llama_server(folder, file_type) as url:
            yield f"{folder}/play.py@{url}"


@contextlib.contextmanager
def llama_server(folder: Path, file_type: str) -> Iterator[str]:
    gguf = folder.with_name(f"model-{file_type}.gguf")
    convert = [
        sys.executable,
        os.environ["LLAMA_CONVERTER"],
        str(folder),
        "--outtype",
        file_type,
        "--outfile",
        str(gguf),
    ]
    subprocess.run(convert, check=True, capture_output=True)
    port = free_port()
    options = ["--host", "127.0.0.1", "--port", str(port), "-t", "1", "-c", "4096", "-np", "1", "--no-warmup"]
    server = subprocess.Popen([os.environ["LLAMA_SERVER"], "-m", str(gguf), *options], stderr=subprocess.DEVNULL)
    try:
        while server.poll() is None:
            with contextlib.suppress(httpx.TransportError):
                if httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success:
                    break
            time.sleep(0.5)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        server.terminate()


def result(run_id: str, source: str, episodes: int, engine: str, folder: Path) -> list[str]:
    with policy_for(engine, folder) as policy:
        evaluation = training.wait(training.evaluate(policy, {"env.source": source, "eval.episodes": episodes}).id)
    if evaluation.error:
        sys.exit(f"{evaluation.id}: {evaluation.error}")
    return row(engine, paired_report(run_id, evaluation.id))


def paired_report(run_id: str, evaluation_id: str) -> Report:
    """Leaves out a task that began differently in the two, as a room of gym-sokoban may, since it undoes pairing."""
    run = final_evaluation(run_id)
    exported = final_evaluation(evaluation_id)
    pairs = pair_up(Sides(run.evaluation.episodes, exported.evaluation.episodes))
    alike = [pair.after for pair in pairs if pair.before.first_observation == pair.after.first_observation]
    exported.evaluation.episodes[:] = alike
    return compare_runs(run, exported)


def row(engine: str, report: Report) -> list[str]:
    assert report.paired and report.before and report.delta
    return [
        engine,
        str(report.n),
        f"{report.before.mean:.2f}",
        f"{report.after.mean:.2f}",
        f"{report.delta.mean:+.2f} ({report.delta.low:+.2f} to {report.delta.high:+.2f})",
        f"{report.ties} of {report.after.episodes}",
        f"{report.after.valid_rate:.0%}",
    ]


def main(run_id: str, environment: str, episodes: str, *engines: str) -> None:
    with tempfile.TemporaryDirectory() as scratch, source_of(environment, MAX_SESSIONS) as source:
        folder = Path(scratch, "model")
        training.export(run_id, "model", folder)
        header = ["Engine", "Tasks", "Run", "Exported", "Difference", "Same score", "Valid actions"]
        print_table(header, (result(run_id, source, int(episodes), engine, folder) for engine in engines))
        print((folder / "README.md").read_text("utf-8").partition("## This folder against the run")[2])


if __name__ == "__main__":
    main(*sys.argv[1:])
