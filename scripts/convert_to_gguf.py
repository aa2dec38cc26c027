# /// script
# requires-python = ">=3.11"
# dependencies = ["gguf>=0.17,<0.20", "huggingface-hub", "ml-dtypes", "numpy", "safetensors"]
# ///
"""Converts a SmolLM2 model on Hugging Face to an 8-bit GGUF file for llama.cpp.

llama.cpp's own converter needs PyTorch, and conda-forge's package leaves it out.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes  # noqa: F401  (teaches NumPy the bfloat16 of the weights)
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors import safe_open

QUANTISATION = gguf.GGMLQuantizationType.Q8_0

Json = dict[str, Any]


def convert(repository: str, target: Path) -> None:
    config, tokenizer, chat = (
        json.loads(Path(hf_hub_download(repository, f"{name}.json")).read_bytes())
        for name in ("config", "tokenizer", "tokenizer_config")
    )
    if config["model_type"] != "llama" or config.get("rope_scaling") or "SmolLM" not in repository:
        raise SystemExit(f"{repository} is not a SmolLM2 model, and no other can be converted.")
    unfinished = target.with_suffix(".part")
    writer = gguf.GGUFWriter(unfinished, "llama")
    writer.add_name(repository.rpartition("/")[2])
    add_architecture(writer, config)
    add_tokenizer(writer, tokenizer, chat)
    add_weights(writer, hf_hub_download(repository, "model.safetensors"), config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    unfinished.replace(target)


def add_architecture(writer: gguf.GGUFWriter, config: Json) -> None:
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)


def add_tokenizer(writer: gguf.GGUFWriter, tokenizer: Json, chat: Json) -> None:
    ids = tokenizer["model"]["vocab"]
    tokens = sorted(ids, key=ids.get)
    controls = {token["content"] for token in tokenizer["added_tokens"] if token["special"]}
    merges = tokenizer["model"]["merges"]  # "a b" in older files, ["a", "b"] in newer ones
    writer.add_tokenizer_model("gpt2")  # byte-level BPE
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in controls else gguf.TokenType.NORMAL for token in tokens]
    )
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])
    writer.add_bos_token_id(ids[chat["bos_token"]])
    writer.add_eos_token_id(ids[chat["eos_token"]])
    writer.add_add_bos_token(False)  # the chat template writes it
    writer.add_chat_template(chat["chat_template"])


def add_weights(writer: gguf.GGUFWriter, path: str, config: Json) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    with safe_open(path, framework="numpy") as tensors:
        for source in tensors.keys():  # noqa: SIM118  (it is not a mapping)
            name = names.get_name(source, try_suffixes=(".weight",))
            if name is None:
                raise SystemExit(f"llama.cpp has no place for the tensor {source}.")
            weights = tensors.get_tensor(source).astype(np.float32)
            if source.endswith(("q_proj.weight", "k_proj.weight")):
                weights = weights[rotary_order(len(weights), head_size)]
            if weights.ndim == 1:
                writer.add_tensor(name, weights)
            else:
                quantised = gguf.quantize(weights, QUANTISATION)
                writer.add_tensor(name, quantised, raw_dtype=QUANTISATION)


def rotary_order(rows: int, head_size: int) -> np.ndarray:
    """Hugging Face rotates row i of a head with row i + half. llama.cpp rotates neighbours."""
    head, place = np.divmod(np.arange(rows), head_size)
    return head * head_size + place // 2 + (place % 2) * (head_size // 2)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repository")
    parser.add_argument("target", type=Path)
    convert(**vars(parser.parse_args()))
