"""A small BLEURT with random weights, in the files of `lucadiliello/BLEURT-20`."""

import io
import json
from functools import cache
from pathlib import Path

import torch
from sentencepiece import SentencePieceTrainer
from tiny import paragraphs
from transformers import RemBertConfig, RemBertForSequenceClassification

SHAPE = {
    "vocab_size": 400,
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 64,
    "initializer_range": 0.3,
}


@cache
def sentencepiece_model():
    file = io.BytesIO()
    SentencePieceTrainer.train(
        sentence_iterator=iter(paragraphs()[:200]),
        model_writer=file,
        vocab_size=SHAPE["vocab_size"],
        control_symbols=["[CLS]", "[SEP]", "[MASK]"],
        pad_piece="[PAD]",
        unk_piece="[UNK]",
        pad_id=0,
        unk_id=1,
        bos_id=-1,
        eos_id=-1,
        num_threads=1,
        minloglevel=2,
    )
    return file.getvalue()


def tiny_rembert():
    torch.manual_seed(0)
    config = RemBertConfig(**SHAPE, input_embedding_size=16, num_labels=1)
    return RemBertForSequenceClassification(config).eval()


def save_as_port(model, folder, embedding_size):
    weights = {"bleurt.embeddings.position_ids": torch.arange(512)[None]}
    for name, weight in model.state_dict().items():
        ported = name.replace(f"{model.base_model_prefix}.", "bleurt.")
        weights[ported.replace("embedding_hidden_mapping_in", "embedding_projection")] = weight
    torch.save(weights, folder / "pytorch_model.bin")
    config = {
        **SHAPE,
        "architectures": ["BleurtForSequenceClassification"],
        "model_type": "bleurt",
        "embedding_size": embedding_size,
        "id2label": {"0": "LABEL_0"},
    }
    (folder / "config.json").write_text(json.dumps(config))


def save_tiny_bleurt(folder):
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    save_as_port(tiny_rembert(), folder, embedding_size=16)
    (folder / "spm.model").write_bytes(sentencepiece_model())
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "BleurtSPTokenizer"}')
    return str(folder)
