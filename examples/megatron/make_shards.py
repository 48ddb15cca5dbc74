"""make_shards.py FOLDER ORIGINAL: saves a small random Llama, also as Megatron lays it out."""

import argparse
import sys
from pathlib import Path

import torch
from transformers import LlamaConfig, LlamaForCausalLM

RANKS = STAGES = 2
torch.manual_seed(0)
config = LlamaConfig(
    vocab_size=90,
    hidden_size=32,
    intermediate_size=48,
    num_hidden_layers=4,
    num_attention_heads=8,
    num_key_value_heads=4,
    initializer_range=0.2,
)
model = LlamaForCausalLM(config)
for name, parameter in model.named_parameters():
    if "norm" in name:
        torch.nn.init.uniform_(parameter, 0.5, 1.5)
model.save_pretrained(sys.argv[2])
whole = model.state_dict()
args = argparse.Namespace(
    num_layers=4,
    hidden_size=32,
    ffn_hidden_size=48,
    num_attention_heads=8,
    num_query_groups=4,
    kv_channels=4,
    max_position_embeddings=2048,
    norm_epsilon=1e-6,
    rotary_base=10000,
    tensor_model_parallel_size=RANKS,
    pipeline_model_parallel_size=STAGES,
    swiglu=True,
)


def layer(index: int, rank: int) -> dict[str, torch.Tensor]:
    def part(name: str, dim: int = 0) -> torch.Tensor:
        return whole[f"model.layers.{index}.{name}.weight"].chunk(RANKS, dim)[rank]

    groups = [part(f"self_attn.{x}_proj").unflatten(0, (4 // RANKS, -1)) for x in "qkv"]
    return {
        "input_layernorm": whole[f"model.layers.{index}.input_layernorm.weight"],
        "self_attention.linear_qkv": torch.cat(groups, 1).flatten(0, 1),
        "self_attention.linear_proj": part("self_attn.o_proj", 1),
        "pre_mlp_layernorm": whole[f"model.layers.{index}.post_attention_layernorm.weight"],
        "mlp.linear_fc1": torch.cat([part("mlp.gate_proj"), part("mlp.up_proj")]),
        "mlp.linear_fc2": part("mlp.down_proj", 1),
    }


def padded(name: str, rank: int) -> torch.Tensor:
    return torch.nn.functional.pad(whole[name], (0, 0, 0, 6)).chunk(RANKS)[rank]


for rank in range(RANKS):
    for stage in range(STAGES):
        weights = {
            f"decoder.layers.{i}.{name}.weight": tensor
            for i in range(2)
            for name, tensor in layer(2 * stage + i, rank).items()
        }
        if stage == 0:
            weights["embedding.word_embeddings.weight"] = padded("model.embed_tokens.weight", rank)
        else:
            weights["decoder.final_layernorm.weight"] = whole["model.norm.weight"]
            weights["output_layer.weight"] = padded("lm_head.weight", rank)
        file = Path(sys.argv[1], f"mp_rank_{rank:02}_{stage:03}/model_optim_rng.pt")
        file.parent.mkdir(parents=True, exist_ok=True)
        torch.save({"args": args, "model": {k: v.clone() for k, v in weights.items()}}, file)
