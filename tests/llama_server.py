"""A real OpenAI-compatible server on loopback: llama.cpp with a small chat model."""

import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path

import pytest

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SLOTS = 4
CONTEXT = 1024  # tokens in each slot
_BUILD = Path(__file__).resolve().parents[1] / "build"
_WEIGHTS = _BUILD / "gguf/smollm2-135m-instruct-f32.gguf"


@dataclass(frozen=True)
class Server:
    url: str
    model: str


def _convert(target):
    import gguf
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    config, tokenizer, chat = (
        json.loads(Path(hf_hub_download(MODEL, f"{name}.json")).read_bytes())
        for name in ("config", "tokenizer", "tokenizer_config")
    )
    writer = gguf.GGUFWriter(target, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])

    vocabulary = tokenizer["model"]["vocab"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    kinds = gguf.TokenType
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([kinds.CONTROL if one in special else kinds.NORMAL for one in tokens])
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(chat["chat_template"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    for name, weight in load_file(hf_hub_download(MODEL, "model.safetensors")).items():
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp rotates neighbouring features, transformers the two halves of a head.
            weight = weight.unflatten(0, (-1, 2, head_size // 2)).swapaxes(1, 2).flatten(0, 2)
        # conda-forge builds without AVX, where float32 is the fastest type as well as exact.
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weight.float().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _weights():
    if not _WEIGHTS.exists():
        _WEIGHTS.parent.mkdir(parents=True, exist_ok=True)
        unfinished = _WEIGHTS.with_suffix(f".{os.getpid()}")
        _convert(unfinished)
        unfinished.replace(_WEIGHTS)
    return _WEIGHTS


def _is_ready(port):
    with suppress(OSError), closing(HTTPConnection("127.0.0.1", port, timeout=5)) as connection:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    return False


@contextmanager
def serve(*extra_arguments):
    """A server of its own. The arguments, such as "--api-key", override the usual ones."""
    program = shutil.which("llama-server") or shutil.which(_BUILD / "llama/bin/llama-server")
    if not program:
        from conftest import unavailable  # which imports this module

        unavailable("llama-server (run .ci/install-llama-server)")
    options = ["--model", _weights(), "--alias", MODEL, "--offline", "--no-ui", "--fit", "off"]
    options += ["--parallel", SLOTS, "--ctx-size", SLOTS * CONTEXT, "--cache-ram", 0]
    options += ["--threads", 2]
    with running([program, *options, *extra_arguments]) as url:
        yield Server(url, MODEL)


@contextmanager
def running(command, seconds=60):
    """Start a server on a free port, and give its address once it is healthy."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = list(map(str, [*command, "--host", "127.0.0.1", "--port", port]))
    # Threads that spin while they wait starve each other on a busy machine.
    environment = os.environ | {"OMP_WAIT_POLICY": "passive"}
    with tempfile.NamedTemporaryFile() as log:
        server = subprocess.Popen(
            command, env=environment, stdout=log, stderr=log, start_new_session=True
        )
        try:
            deadline = time.monotonic() + seconds
            while not _is_ready(port):
                is_starting = server.poll() is None and time.monotonic() < deadline
                assert is_starting, Path(log.name).read_text(errors="replace")
                time.sleep(0.05)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)  # with its workers
            server.wait()


@pytest.fixture(scope="session")
def llama_server():
    with serve() as server:
        yield server
