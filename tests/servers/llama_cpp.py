"""llama.cpp's own server on loopback, with a tiny random model that reads one token a byte."""

import shutil
import subprocess
from contextlib import contextmanager

import httpx
import numpy as np

from envs.core.ports import free_port
from tests.servers.running import until

PROGRAM = shutil.which("llama-server")
WIDTH = 32


def write_model(path, chat_template):
    import gguf

    kinds = {"<unk>": gguf.TokenType.UNKNOWN, "<|im_start|>": gguf.TokenType.CONTROL}
    kinds |= {"<|im_end|>": gguf.TokenType.CONTROL, "▁": gguf.TokenType.NORMAL}
    kinds |= {f"<0x{byte:02X}>": gguf.TokenType.BYTE for byte in range(256)}
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(32768)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(WIDTH)
    writer.add_block_count(1)
    writer.add_head_count(1)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(list(kinds))
    writer.add_token_types(list(kinds.values()))
    writer.add_token_scores([0.0] * len(kinds))
    writer.add_eos_token_id(2)
    writer.add_add_bos_token(False)
    writer.add_add_space_prefix(False)
    writer.add_chat_template(chat_template)

    shapes = {"token_embd": (len(kinds), WIDTH), "output": (len(kinds), WIDTH)}
    shapes |= dict.fromkeys(["output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"], (WIDTH,))
    for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
        shapes[f"blk.0.{name}"] = (WIDTH, WIDTH)
    rng = np.random.default_rng(0)
    for name, shape in shapes.items():
        writer.add_tensor(f"{name}.weight", rng.normal(0, 0.3, shape).astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@contextmanager
def llama_server(model, *options):
    """Yields the address once the port is open. The model may still be loading then."""
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    command = [PROGRAM, "--model", model, "--host", "127.0.0.1", "--port", port, "--threads", 1, "--offline", *options]

    def is_listening():
        assert process.poll() is None, model.with_suffix(".log").read_text()[-2000:]
        try:
            return httpx.get(f"{url}/health", trust_env=False)
        except httpx.TransportError:
            return None

    with model.with_suffix(".log").open("w") as log:
        process = subprocess.Popen(map(str, command), stdout=log, stderr=log)
        try:
            until(is_listening, 60, pause=0.02)
            yield url
        finally:
            process.kill()
            process.wait()
