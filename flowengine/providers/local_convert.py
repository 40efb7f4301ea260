"""SmolLM2's published weights, as the 8-bit GGUF file that llama.cpp loads."""

import json
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16)
from safetensors import safe_open

from flowengine.values import Json


def convert(source: Path, target: Path, on_progress: Callable[[float], None]) -> None:
    """`source` is a folder with the model's files. `on_progress` gets the share that is done."""
    config = json.loads((source / "config.json").read_bytes())
    with closing(gguf.GGUFWriter(target, "llama")) as writer:
        _add_shape(writer, config)
        _add_tokenizer(writer, config, json.loads((source / "tokenizer.json").read_bytes()))
        with safe_open(source / "model.safetensors", "np") as weights:
            _add_weights(writer, config, weights, on_progress)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()


def _add_shape(writer: gguf.GGUFWriter, config: Json) -> None:
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(float(config["rope_theta"]))
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])


def _add_tokenizer(writer: gguf.GGUFWriter, config: Json, tokenizer: Json) -> None:
    numbers, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    tokens = sorted(numbers, key=numbers.get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    kinds = gguf.TokenType
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([kinds.CONTROL if t in special else kinds.NORMAL for t in tokens])
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def _add_weights(
    writer: gguf.GGUFWriter, config: Json, weights: Any, on_progress: Callable[[float], None]
) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    rotated = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    eight_bits = gguf.GGMLQuantizationType.Q8_0
    keys = weights.keys()
    for done, key in enumerate(keys, 1):
        name = names.get_name(key, try_suffixes=(".weight",)) or key
        tensor = weights.get_tensor(key).astype("float32")
        if heads := rotated.get(key.split(".")[-2]):  # llama.cpp interleaves the rotary halves.
            halves = tensor.reshape(heads, 2, -1, tensor.shape[1])
            tensor = halves.swapaxes(1, 2).reshape(tensor.shape)
        if tensor.ndim == 2:
            writer.add_tensor(name, gguf.quantize(tensor, eight_bits), raw_dtype=eight_bits)
        else:
            writer.add_tensor(name, tensor)
        on_progress(done / len(keys))
