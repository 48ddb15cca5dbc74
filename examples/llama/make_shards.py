"""make_shards.py LLAMA_FOLDER OUT_FOLDER: writes any Llama as two shards in Meta's layout."""

import json
import sys
from pathlib import Path

import torch
from transformers import LlamaForCausalLM

model = LlamaForCausalLM.from_pretrained(sys.argv[1]).requires_grad_(False)
config = model.config


def paired(weight: torch.Tensor) -> torch.Tensor:
    return weight.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)


# Each tensor, with the axis along which it is cut. Every shard holds the norms whole.
tensors = {
    "tok_embeddings": (model.model.embed_tokens.weight, 0),
    "norm": (model.model.norm.weight, None),
    "output": (model.lm_head.weight, 0),
}
for i, layer in enumerate(model.model.layers):
    tensors |= {
        f"layers.{i}.attention.wq": (paired(layer.self_attn.q_proj.weight), 0),
        f"layers.{i}.attention.wk": (paired(layer.self_attn.k_proj.weight), 0),
        f"layers.{i}.attention.wv": (layer.self_attn.v_proj.weight, 0),
        f"layers.{i}.attention.wo": (layer.self_attn.o_proj.weight, 1),
        f"layers.{i}.feed_forward.w1": (layer.mlp.gate_proj.weight, 0),
        f"layers.{i}.feed_forward.w2": (layer.mlp.down_proj.weight, 1),
        f"layers.{i}.feed_forward.w3": (layer.mlp.up_proj.weight, 0),
        f"layers.{i}.attention_norm": (layer.input_layernorm.weight, None),
        f"layers.{i}.ffn_norm": (layer.post_attention_layernorm.weight, None),
    }

folder = Path(sys.argv[2])
folder.mkdir(parents=True)
for rank in range(2):
    shard = {
        f"{name}.weight": (weight if axis is None else weight.chunk(2, axis)[rank]).clone()
        for name, (weight, axis) in tensors.items()
    }
    torch.save(shard, folder / f"consolidated.{rank:02d}.pth")
params = {
    "dim": config.hidden_size,
    "n_layers": config.num_hidden_layers,
    "n_heads": config.num_attention_heads,
    "n_kv_heads": config.num_key_value_heads,
    "norm_eps": config.rms_norm_eps,
    "rope_theta": config.rope_parameters["rope_theta"],
}
(folder / "params.json").write_text(json.dumps(params))
