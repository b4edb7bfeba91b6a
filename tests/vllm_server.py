"""vLLM's OpenAI-compatible server on loopback, on the CPU."""

import sys
from contextlib import contextmanager

from llama_server import running


@contextmanager
def serve_vllm(model):
    # `vllm serve` fails in the CPU build.
    command = [sys.executable, "-m", "vllm.entrypoints.openai.api_server", "--model", model]
    command += ["--dtype", "float32", "--enforce-eager", "--max-model-len", 512]
    command += ["--kv-cache-memory-bytes", 2**29, "--gpu-memory-utilization", 0.2]
    with running(command, seconds=600) as url:
        yield url
