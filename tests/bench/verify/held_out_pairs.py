"""Held-out pairs, chosen blind to `verify` and its suggestions. Do not tune on these."""

from typing import Any

import timm
import torch
import torchvision
from pair import (
    VOCAB,
    Pair,
    floats,
    hf,
    hf_decoder,
    images,
    keras_stack,
    lit_decoder,
    logits,
    tokens,
)
from torch import Tensor, nn

VGG_LAYERS: list[Any] = [12, "M", 20, 20, "M", 28, 28, "M"]


def torchvision_vgg() -> nn.Module:
    """With a smaller classifier: the library fixes its input at 512 channels."""
    features = torchvision.models.vgg.make_layers(VGG_LAYERS, batch_norm=True)
    with torch.device("meta"):
        model = torchvision.models.VGG(nn.Identity(), init_weights=False)
    model.features = features
    for i, inputs, outputs in [(0, 28 * 7 * 7, 56), (3, 56, 4096), (6, 4096, 10)]:
        model.classifier[i] = nn.Linear(inputs, outputs)
    return model


def hf_vision(name: str, **config: Any) -> nn.Module:
    """A ViT-like model of transformers: 48 wide, with 4 heads of 12 and 16 patches."""
    return hf(
        name, image_size=32, patch_size=8, hidden_size=48, intermediate_size=96,
        num_hidden_layers=2, num_attention_heads=4, layer_norm_eps=1e-6, **config,
    )  # fmt: skip


def run_gru_cells(layers: Any) -> Tensor:
    """Each layer is a forward cell and a backward one."""
    steps = floats(7, 2, 14)
    for forward, backward in layers:
        steps = torch.cat([scan(forward, steps), scan(backward, steps.flip(0)).flip(0)], -1)
    return steps


def scan(cell: nn.Module, steps: Tensor) -> Tensor:
    states: list[Tensor] = []
    for step in steps:
        states.append(cell(step, states[-1] if states else None))
    return torch.stack(states)


def gru_cells() -> nn.Module:
    return nn.ModuleList(
        nn.ModuleList([nn.GRUCell(inputs, 22), nn.GRUCell(inputs, 22)]) for inputs in (14, 44)
    )


def hf_deepseek() -> nn.Module:
    return hf_decoder(
        "DeepseekV3ForCausalLM", num_key_value_heads=6, q_lora_rank=28, kv_lora_rank=20,
        qk_rope_head_dim=8, qk_nope_head_dim=6, v_head_dim=10, rope_interleave=True,
        n_routed_experts=8, n_shared_experts=1, num_experts_per_tok=2, n_group=2, topk_group=1,
        moe_intermediate_size=36, first_k_dense_replace=1, routed_scaling_factor=2.5,
        norm_topk_prob=True, rms_norm_eps=1e-6,
    )  # fmt: skip


def lit_deepseek() -> nn.Module:
    latent = {"q_lora_rank": 28, "kv_lora_rank": 20, "v_head_dim": 10}
    return lit_decoder(
        n_query_groups=6, latent_attention=latent | {"qk_rope_head_dim": 8, "qk_nope_head_dim": 6},
        mlp_class_name="LLaMAMoE", n_expert=8, n_shared_expert=1, n_expert_per_token=2,
        n_expert_groups=2, n_topk_groups=1, n_topk_scores_per_group=2, moe_intermediate_size=36,
        first_k_dense_replace=1, routed_scaling_factor=2.5, norm_topk_prob=True, norm_eps=1e-6,
        rope_interleave=True,
    )  # fmt: skip


PAIRS = [
    Pair(
        "MobileNetV3, torchvision to timm",
        "convolutional",
        lambda: torchvision.models.mobilenet_v3_small(num_classes=10),
        lambda: timm.create_model("mobilenetv3_small_100", num_classes=10, bn_eps=1e-3),
        (lambda m: m(images(64)), lambda m: m(images(64))),
        r"""
- {match: '^features\.0\.0\.', rename: conv_stem.}
- {match: '^features\.0\.1\.', rename: bn1.}
- {match: '^features\.12\.0\.', rename: blocks.5.0.conv.}
- {match: '^features\.12\.1\.', rename: blocks.5.0.bn1.}
- {match: '^features\.1\.block\.0\.0\.', rename: blocks.0.0.conv_dw.}
- {match: '^features\.1\.block\.0\.1\.', rename: blocks.0.0.bn1.}
- {match: '^features\.1\.block\.2\.0\.', rename: blocks.0.0.conv_pw.}
- {match: '^features\.1\.block\.2\.1\.', rename: blocks.0.0.bn2.}
- match: '^features\.(?P<i>\d+)\.'
  rename: >-
    blocks.${[0, 1, 1, 2, 2, 2, 3, 3, 4, 4, 4][i - 1]}.${[0, 0, 1, 0, 1, 2, 0, 1, 0, 1, 2][i - 1]}.
- {match: '\.block\.\d\.fc1\.', rename: .se.conv_reduce.}
- {match: '\.block\.\d\.fc2\.', rename: .se.conv_expand.}
- {match: '\.block\.0\.0\.', rename: .conv_pw.}
- {match: '\.block\.0\.1\.', rename: .bn1.}
- {match: '\.block\.1\.0\.', rename: .conv_dw.}
- {match: '\.block\.1\.1\.', rename: .bn2.}
- {match: '\.block\.[23]\.0\.', rename: .conv_pwl.}
- {match: '\.block\.[23]\.1\.', rename: .bn3.}
- {match: '^classifier\.0\.', rename: conv_head.}
- {match: '^conv_head\.weight$', rearrange: 'o i -> o i 1 1'}
- {match: '^classifier\.3\.', rename: classifier.}
""",
    ),
    Pair(
        "VGG, torchvision to timm",
        "convolutional",
        torchvision_vgg,
        lambda: timm.models.VGG(VGG_LAYERS, 10, mlp_ratio=56 / 4096, norm_layer=nn.BatchNorm2d),
        (lambda m: m(images(56)), lambda m: m(images(56))),
        r"""
- {match: '^classifier\.0\.', rename: pre_logits.fc1.}
- {match: '^classifier\.3\.', rename: pre_logits.fc2.}
- {match: '^classifier\.6\.', rename: head.fc.}
- match: '\.fc1\.weight$'
  rearrange: {pattern: 'o (i h w) -> o i h w', axes: {h: 7, w: 7}}
- {match: '\.fc2\.weight$', rearrange: 'o i -> o i 1 1'}
""",
    ),
    Pair(
        "PoolFormer, timm to transformers",
        "convolutional",
        lambda: timm.models.MetaFormer(
            num_classes=10,
            depths=(2, 2),
            dims=(24, 40),
            downsample_norm=None,
            mlp_act=nn.GELU,
            mlp_bias=True,
            norm_layers=timm.layers.GroupNorm1,
            layer_scale_init_values=1.0,
            res_scale_init_values=None,
            use_mlp_head=False,
        ),
        lambda: hf("PoolFormerModel", num_encoder_blocks=2, depths=[2, 2], hidden_sizes=[24, 40]),
        (lambda m: m.forward_features(images()), lambda m: m(images()).last_hidden_state),
        r"""
- {match: '^head\.', drop: true}
- {match: '^stem\.conv\.', rename: encoder.patch_embeddings.0.projection.}
- {match: '^stages\.(\d)\.downsample\.conv\.', rename: 'encoder.patch_embeddings.\1.projection.'}
- {match: '^stages\.(\d)\.blocks\.', rename: 'encoder.block.\1.'}
- {match: '\.norm1\.', rename: .before_norm.}
- {match: '\.norm2\.', rename: .after_norm.}
- {match: '\.mlp\.fc(\d)\.', rename: '.output.conv\1.'}
- {match: '\.layer_scale(\d)\.scale$', rename: '.layer_scale_\1'}
""",
    ),
    Pair(
        "Elman RNN, Keras to torch.nn",
        "recurrent",
        lambda: keras_stack("SimpleRNN", 14, 22),
        lambda: nn.RNN(14, 22, 2, batch_first=True),
        (lambda m: m(floats(2, 7, 14)), lambda m: m(floats(2, 7, 14))[0]),
        r"""
- {match: ['/seed_generator_state$', '^\d\._torch_params\.'], drop: true}
- {match: '^(\d)\..*/kernel$', rename: 'weight_ih_l\1', transpose: true}
- {match: '^(\d)\..*/recurrent_kernel$', rename: 'weight_hh_l\1', transpose: true}
- {match: '^(\d)\..*/bias$', rename: 'bias_ih_l\1'}
- {match: '^bias_hh_', initialize: zeros}
""",
    ),
    Pair(
        "Bidirectional GRU, torch.nn.GRU to GRUCell",
        "recurrent",
        lambda: nn.GRU(14, 22, 2, bidirectional=True),
        gru_cells,
        (lambda m: m(floats(7, 2, 14))[0], run_gru_cells),
        r"""
- {match: '^(\w+)_l(\d)$', rename: '\2.0.\1'}
- {match: '^(\w+)_l(\d)_reverse$', rename: '\2.1.\1'}
""",
    ),
    Pair(
        "ViT, torchvision to timm",
        "attention",
        lambda: torchvision.models.VisionTransformer(32, 8, 2, 4, 48, 96, num_classes=10),
        lambda: timm.models.VisionTransformer(
            32, 8, num_classes=10, embed_dim=48, depth=2, num_heads=4, mlp_ratio=2
        ),
        (lambda m: m(images()), lambda m: m(images())),
        r"""
- {match: '^class_token$', rename: cls_token}
- {match: '^conv_proj\.', rename: patch_embed.proj.}
- {match: '^encoder\.pos_embedding$', rename: pos_embed}
- {match: '^encoder\.layers\.encoder_layer_', rename: blocks.}
- {match: '^encoder\.ln\.', rename: norm.}
- {match: '^heads\.head\.', rename: head.}
- {match: '\.ln_(\d)\.', rename: '.norm\1.'}
- {match: '\.self_attention\.in_proj_', rename: .attn.qkv.}
- {match: '\.self_attention\.out_proj\.', rename: .attn.proj.}
- {match: '\.mlp\.0\.', rename: .mlp.fc1.}
- {match: '\.mlp\.3\.', rename: .mlp.fc2.}
""",
        heads=12,
    ),
    Pair(
        "SigLIP's image tower, timm to transformers",
        "attention",
        lambda: timm.models.VisionTransformer(
            32,
            8,
            num_classes=0,
            embed_dim=48,
            depth=2,
            num_heads=4,
            mlp_ratio=2,
            class_token=False,
            global_pool="map",
        ),
        lambda: hf_vision("SiglipVisionModel", hidden_act="gelu"),
        (lambda m: m(images()), lambda m: m(images()).pooler_output),
        r"""
- {match: '^pos_embed$', rename: embeddings.position_embedding.weight, rearrange: '1 n d -> n d'}
- {match: '^patch_embed\.proj\.', rename: embeddings.patch_embedding.}
- {match: '^blocks\.', rename: encoder.layers.}
- {match: '^norm\.', rename: post_layernorm.}
- {match: '\.norm(\d)\.', rename: '.layer_norm\1.'}
- match: '\.attn\.qkv\.'
  split: {into: [.self_attn.q_proj., .self_attn.k_proj., .self_attn.v_proj.]}
- {match: '\.attn\.proj\.', rename: .self_attn.out_proj.}
- {match: '^attn_pool\.(q|kv)\.', concat: {into: head.attention.in_proj_, order: [q, kv]}}
- {match: '^attn_pool\.latent$', rename: head.probe}
- {match: '^attn_pool\.proj\.', rename: head.attention.out_proj.}
- {match: '^attn_pool\.norm\.', rename: head.layernorm.}
- {match: '^attn_pool\.mlp\.', rename: head.mlp.}
""",
        heads=12,
    ),
    Pair(
        "BERT to DistilBERT, in transformers",
        "attention",
        lambda: hf_decoder("BertForMaskedLM", num_attention_heads=4, tie_word_embeddings=True),
        lambda: hf(
            "DistilBertForMaskedLM",
            vocab_size=VOCAB,
            dim=48,
            hidden_dim=80,
            n_layers=2,
            n_heads=4,
            max_position_embeddings=32,
        ),
        (logits, logits),
        r"""
- match: '\.position_embeddings\.'
  compute: {with: {types: .token_type_embeddings.}, value: 'x + types[0]'}
- {match: ['\.token_type_embeddings\.', '^cls\.predictions\.bias$'], drop: true}
- {match: '^bert\.embeddings\.', rename: distilbert.embeddings.}
- {match: '^bert\.encoder\.', rename: distilbert.transformer.}
- {match: '\.self\.(q|k|v)(?:uery|ey|alue)\.', rename: '.\1_lin.'}
- {match: '\.attention\.output\.dense\.', rename: .attention.out_lin.}
- {match: '\.attention\.output\.LayerNorm\.', rename: .sa_layer_norm.}
- {match: '\.intermediate\.dense\.', rename: .ffn.lin1.}
- {match: '\.output\.dense\.', rename: .ffn.lin2.}
- {match: '\.output\.LayerNorm\.', rename: .output_layer_norm.}
- {match: '^cls\.predictions\.transform\.dense\.', rename: vocab_transform.}
- {match: '^cls\.predictions\.transform\.LayerNorm\.', rename: vocab_layer_norm.}
- {match: '^cls\.predictions\.decoder\.', rename: vocab_projector.}
""",
        heads=12,
    ),
    Pair(
        "Falcon, transformers to LitGPT",
        "attention",
        lambda: hf_decoder(
            "FalconForCausalLM", new_decoder_architecture=True, num_kv_heads=2, ffn_hidden_size=112
        ),
        lambda: lit_decoder(
            norm_class_name="LayerNorm", parallel_residual=True, intermediate_size=112
        ),
        (logits, lambda m: m(tokens())),
        r"""
- {match: '\.word_embeddings\.', rename: .wte.}
- match: '\.self_attention\.query_key_value\.'
  do:
    - rearrange: {pattern: '(g r) i -> g r i', axes: {g: 2}}
    - split: {dim: 1, into: [.attn.q., .attn.k., .attn.v.], sizes: [24, 8, 8]}
    - rearrange: 'g r i -> (g r) i'
- {match: '\.attn\.(q|k|v)\.', concat: {into: .attn.qkv., order: [q, k, v]}}
- {match: '\.self_attention\.dense\.', rename: .attn.proj.}
- {match: '\.ln_attn\.', rename: .norm_1.}
- {match: '\.ln_mlp\.', rename: .norm_2.}
- {match: '\.dense_h_to_4h\.', rename: .fc.}
- {match: '\.dense_4h_to_h\.', rename: .proj.}
""",
        heads=8,
    ),
    Pair(
        "Gemma 2, LitGPT to transformers",
        "attention",
        lambda: lit_decoder(
            head_size=12,
            mlp_class_name="GemmaMLP",
            gelu_approximate="tanh",
            scale_embeddings=True,
            post_attention_norm=True,
            post_mlp_norm=True,
            attention_scores_scalar=12,
            attention_logit_softcapping=50.0,
            final_logit_softcapping=30.0,
            name="Gemma-2",  # The name turns on the norms' offset of one.
        ),
        lambda: hf_decoder("Gemma2ForCausalLM", head_dim=12, query_pre_attn_scalar=12),
        (lambda m: m(tokens()), logits),
        r"""
- {match: '^transformer\.wte\.', rename: model.embed_tokens.}
- {match: '^transformer\.h\.', rename: model.layers.}
- {match: '^transformer\.ln_f\.', rename: model.norm.}
- match: '\.attn\.qkv\.'
  split: {into: [.self_attn.q_proj., .self_attn.k_proj., .self_attn.v_proj.], sizes: [72, 24, 24]}
- {match: '\.attn\.proj\.', rename: .self_attn.o_proj.}
- {match: '\.norm_1\.', rename: .input_layernorm.}
- {match: '\.post_attention_norm\.', rename: .post_attention_layernorm.}
- {match: '\.norm_2\.', rename: .pre_feedforward_layernorm.}
- {match: '\.post_mlp_norm\.', rename: .post_feedforward_layernorm.}
- {match: '\.mlp\.fc_1\.', rename: .mlp.gate_proj.}
- {match: '\.mlp\.fc_2\.', rename: .mlp.up_proj.}
- {match: '\.mlp\.proj\.', rename: .mlp.down_proj.}
""",
        heads=12,
    ),
    Pair(
        "DeepSeek-V3, transformers to LitGPT",
        "experts",
        hf_deepseek,
        lit_deepseek,
        (logits, lambda m: m(tokens())),
        r"""
- {match: '^model\.embed_tokens\.', rename: transformer.wte.}
- {match: '^model\.layers\.', rename: transformer.h.}
- {match: '^model\.norm\.', rename: transformer.ln_f.}
- {match: '\.self_attn\.', rename: .attn.}
- {match: '\.o_proj\.', rename: .proj.}
- {match: '_a_layernorm\.', rename: _a_norm.}
- {match: '\.input_layernorm\.', rename: .norm_1.}
- {match: '\.post_attention_layernorm\.', rename: .norm_2.}
- {match: '\.gate_up_proj$', split: {dim: 1, into: [.fc_1.weight, .fc_2.weight]}}
- {match: '\.down_proj(\.weight)?$', rename: .proj.weight}
- {match: '\.gate_proj\.', rename: .fc_1.}
- {match: '\.up_proj\.', rename: .fc_2.}
- {match: '\.experts\.', unstack: {into: '.experts.${index}.'}}
""",
        heads=14,
    ),
    Pair(
        "OLMoE, LitGPT to transformers",
        "experts",
        lambda: lit_decoder(
            norm_qk=True,
            norm_qk_type="olmo2",
            mlp_class_name="LLaMAMoE",
            intermediate_size=36,
            n_expert=6,
            n_expert_per_token=3,
        ),
        lambda: hf_decoder(
            "OlmoeForCausalLM",
            intermediate_size=36,
            num_experts=6,
            num_experts_per_tok=3,
            norm_topk_prob=True,
        ),
        (lambda m: m(tokens()), logits),
        r"""
- {match: '^transformer\.wte\.', rename: model.embed_tokens.}
- {match: '^transformer\.h\.', rename: model.layers.}
- {match: '^transformer\.ln_f\.', rename: model.norm.}
- match: '\.attn\.qkv\.'
  split: {into: [.self_attn.q_proj., .self_attn.k_proj., .self_attn.v_proj.], sizes: [48, 16, 16]}
- {match: '\.attn\.proj\.', rename: .self_attn.o_proj.}
- {match: '\.attn\.norm_(q|k)\.', rename: '.self_attn.\1_norm.'}
- {match: '\.norm_1\.', rename: .input_layernorm.}
- {match: '\.norm_2\.', rename: .post_attention_layernorm.}
- {match: '\.experts\.(\d+)\.', stack: {into: .experts.}}
- {match: '\.fc_(1|2)\.weight$', concat: {dim: 1, into: .gate_up_proj, order: ['1', '2']}}
- {match: '\.experts\.proj\.weight$', rename: .experts.down_proj}
""",
        heads=8,
    ),
]
