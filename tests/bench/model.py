"""The benchmark's model: 20 layers of TinyLlama's shapes, 4.05 GB in float32."""

WIDTH, KEY_WIDTH, INNER_WIDTH = 2048, 256, 5632
LORA_RANK, LORA_ALPHA = 16, 32
# Layers and vocabulary. "medium" is 1.6 GB, and "tenth" about a tenth of "full".
SIZES = {"full": (20, 32000), "medium": (6, 32000), "tenth": (2, 3200)}
QKV_ROWS = {"q": WIDTH, "k": KEY_WIDTH, "v": KEY_WIDTH}


def shapes(size: str, fuses: bool = True) -> dict[str, tuple[int, ...]]:
    """Odd layers have q, k and v fused, so that one job can both split and fuse them."""
    layers, vocabulary = SIZES[size]
    tensors: dict[str, tuple[int, ...]] = {"model.embed_tokens.weight": (vocabulary, WIDTH)}
    for layer in range(layers):
        rows = {"qkv": sum(QKV_ROWS.values())} if fuses and layer % 2 else QKV_ROWS
        parts: dict[str, tuple[int, ...]] = {
            **{f"self_attn.{name}_proj": (count, WIDTH) for name, count in rows.items()},
            "self_attn.o_proj": (WIDTH, WIDTH),
            "mlp.gate_proj": (INNER_WIDTH, WIDTH),
            "mlp.up_proj": (INNER_WIDTH, WIDTH),
            "mlp.down_proj": (WIDTH, INNER_WIDTH),
            "input_layernorm": (WIDTH,),
            "post_attention_layernorm": (WIDTH,),
        }
        tensors |= {f"model.layers.{layer}.{name}.weight": shape for name, shape in parts.items()}
    return tensors | {"model.norm.weight": (WIDTH,), "lm_head.weight": (vocabulary, WIDTH)}
