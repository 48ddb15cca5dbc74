"""The pairs to tune on."""

import contextlib
import io
from typing import Any
from unittest import mock

import open_clip
import timm
import torch
import torchvision
from diffusers.models.autoencoders.vae import Decoder
from efficientnet_pytorch import EfficientNet
from llama_models.llama4 import args as llama4_args
from llama_models.llama4 import datatypes as llama4_types
from llama_models.llama4 import model as llama4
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
    start_model_parallel,
    tokens,
)
from taming.modules.diffusionmodules import model as taming
from torch import Tensor, nn


def taming_decoder() -> nn.Module:
    with contextlib.redirect_stdout(io.StringIO()):
        return taming.Decoder(
            ch=64, out_ch=3, ch_mult=(1, 2), num_res_blocks=1, attn_resolutions=[],
            in_channels=3, resolution=10, z_channels=4,
        )  # fmt: skip


def run_cells(cells: Any) -> Tensor:
    steps = list(floats(7, 2, 12))
    for cell in cells:
        state = None
        for i, step in enumerate(steps):
            state = cell(step, state)
            steps[i] = state[0]
    return torch.stack(steps)


def open_clip_model() -> nn.Module:
    vision = {"layers": 2, "width": 48, "head_width": 8, "patch_size": 8, "image_size": 32}
    text = {"layers": 2, "width": 40, "heads": 5, "context_length": 11, "vocab_size": VOCAB}
    return open_clip.CLIP(28, vision, text)


def hf_clip() -> nn.Module:
    def tower(width: int, **more: Any) -> dict[str, Any]:
        sizes = {"hidden_size": width, "intermediate_size": 4 * width, "num_hidden_layers": 2}
        return sizes | {"num_attention_heads": width // 8, "hidden_act": "gelu"} | more

    return hf(
        "CLIPModel",
        projection_dim=28,
        vision_config=tower(48, patch_size=8, image_size=32),
        text_config=tower(
            40, max_position_embeddings=11, vocab_size=VOCAB, bos_token_id=1, eos_token_id=2
        ),
    )


def run_open_clip(model: Any) -> Tensor:
    image, text = model.encode_image(images(), True), model.encode_text(tokens(), True)
    return torch.cat([image, text]) * model.logit_scale.exp()


def run_hf_clip(model: Any) -> Tensor:
    out = model(input_ids=tokens(), pixel_values=images())
    return torch.cat([out.image_embeds, out.text_embeds]) * model.logit_scale.exp()


def meta_llama4() -> nn.Module:
    start_model_parallel()
    args = llama4_args.ModelArgs(
        dim=48, n_layers=2, n_heads=6, n_kv_heads=2, vocab_size=VOCAB, multiple_of=8, ffn_exp=4,
        ffn_dim_multiplier=1.1, rope_theta=10000, max_batch_size=2, max_seq_len=32,
        moe_args=llama4_args.MoEArgs(num_experts=4, top_k=1),
    )  # fmt: skip
    with mock.patch.object(Tensor, "cuda", lambda cache: cache):  # It puts its cache on a GPU.
        return llama4.Transformer(args)


PAIRS = [
    Pair(
        "ResNet, torchvision to transformers",
        "convolutional",
        lambda: torchvision.models.ResNet(
            torchvision.models.resnet.BasicBlock, [2, 2, 2, 2], num_classes=10
        ),
        lambda: hf(
            "ResNetForImageClassification",
            layer_type="basic",
            depths=[2, 2, 2, 2],
            hidden_sizes=[64, 128, 256, 512],
            num_labels=10,
        ),
        (lambda m: m(images(40)[:1]), lambda m: m(images(40)[:1]).logits),
        r"""
- {match: '^conv1\.', rename: resnet.embedder.embedder.convolution.}
- {match: '^bn1\.', rename: resnet.embedder.embedder.normalization.}
- {match: '^layer(?P<s>\d)\.', rename: 'resnet.encoder.stages.${s - 1}.layers.'}
- {match: '\.conv(?P<i>\d)\.', rename: '.layer.${i - 1}.convolution.'}
- {match: '\.bn(?P<i>\d)\.', rename: '.layer.${i - 1}.normalization.'}
- {match: '\.downsample\.0\.', rename: .shortcut.convolution.}
- {match: '\.downsample\.1\.', rename: .shortcut.normalization.}
- {match: '^fc\.', rename: classifier.1.}
""",
    ),
    Pair(
        "EfficientNet, efficientnet_pytorch to timm",
        "convolutional",
        lambda: EfficientNet.from_name(
            "efficientnet-b0",
            width_coefficient=0.5,
            depth_coefficient=0.5,
            image_size=64,
            num_classes=10,
        ),
        lambda: timm.models.efficientnet._gen_efficientnet(
            "tf_efficientnet_b0", 0.5, 0.5, bn_eps=1e-3, pad_type="same", num_classes=10
        ),
        (lambda m: m(images(64)), lambda m: m(images(64))),
        r"""
- {match: '^_blocks\.0\._bn(?P<i>\d)\.', rename: '_blocks.0._bn${i - 1}.'}
- {match: '^_blocks\.0\._project_conv\.', rename: _blocks.0.conv_pw.}
- match: '^_blocks\.(?P<i>\d+)\.'
  rename: 'blocks.${[0, 1, 2, 3, 3, 4, 4, 5, 5, 6][i]}.${[0, 0, 0, 0, 1, 0, 1, 0, 1, 0][i]}.'
- {match: '\._expand_conv\.', rename: .conv_pw.}
- {match: '\._depthwise_conv\.', rename: .conv_dw.}
- {match: '\._project_conv\.', rename: .conv_pwl.}
- {match: '\._se_(reduce|expand)\.', rename: '.se.conv_\1.'}
- {match: '_bn(?P<i>\d)\.', rename: 'bn${i + 1}.'}
- {match: '^_conv_', rename: conv_}
- {match: '^_fc\.', rename: classifier.}
""",
    ),
    Pair(
        "VQGAN decoder, taming-transformers to diffusers",
        "convolutional",
        taming_decoder,
        lambda: Decoder(4, 3, ("UpDecoderBlock2D",) * 2, (64, 128), layers_per_block=1),
        (lambda m: m(floats(1, 4, 5, 5)), lambda m: m(floats(1, 4, 5, 5))),
        r"""
- {match: '^mid\.block_(?P<i>\d)\.', rename: 'mid_block.resnets.${i - 1}.'}
- {match: '\.(q|k|v|proj_out)\.weight$', rearrange: 'o i 1 1 -> o i'}
- {match: '^mid\.attn_1\.(q|k|v)\.', rename: 'mid_block.attentions.0.to_\1.'}
- {match: '^mid\.attn_1\.proj_out\.', rename: mid_block.attentions.0.to_out.0.}
- {match: '^mid\.attn_1\.norm\.', rename: mid_block.attentions.0.group_norm.}
- {match: '^up\.(?P<i>\d)\.', rename: 'up_blocks.${1 - i}.'}
- {match: '\.block\.', rename: .resnets.}
- {match: '\.upsample\.', rename: .upsamplers.0.}
- {match: '\.nin_shortcut\.', rename: .conv_shortcut.}
- {match: '^norm_out\.', rename: conv_norm_out.}
""",
        heads=128,
    ),
    Pair(
        "GRU, Keras to torch.nn",
        "recurrent",
        lambda: keras_stack("GRU", 12, 20),
        lambda: nn.GRU(12, 20, 2, batch_first=True),
        (lambda m: m(floats(2, 7, 12)), lambda m: m(floats(2, 7, 12))[0]),
        r"""
- {match: ['/seed_generator_state$', '^\d\._torch_params\.'], drop: true}
- {match: '^(\d)\..*/kernel$', rename: 'weight_ih_l\1', transpose: true}
- {match: '^(\d)\..*/recurrent_kernel$', rename: 'weight_hh_l\1', transpose: true}
- {match: '^(\d)\..*/bias$', split: {into: ['bias_ih_l\1', 'bias_hh_l\1']}}
- {match: '^bias_', reshape: [-1]}
- {match: '_l(\d)$', split: {into: ['_l\1.z', '_l\1.r', '_l\1.n']}}
- {match: '_l(\d)\.(z|r|n)$', concat: {into: '_l\1', order: [r, z, n]}}
""",
    ),
    Pair(
        "LSTM, torch.nn.LSTM to LSTMCell",
        "recurrent",
        lambda: nn.LSTM(12, 20, 2),
        lambda: nn.ModuleList([nn.LSTMCell(12, 20), nn.LSTMCell(20, 20)]),
        (lambda m: m(floats(7, 2, 12))[0], run_cells),
        r"""
- {match: '^(\w+)_l(\d)$', rename: '\2.\1'}
""",
    ),
    Pair(
        "CLIP, open_clip to transformers",
        "attention",
        open_clip_model,
        hf_clip,
        (run_open_clip, run_hf_clip),
        r"""
- {match: '^visual\.proj$', rename: visual_projection.weight, transpose: true}
- {match: '^text_projection$', rename: text_projection.weight, transpose: true}
- {match: '^visual\.conv1\.', rename: vision_model.embeddings.patch_embedding.}
- {match: '^visual\.class_embedding$', rename: vision_model.embeddings.class_embedding}
- match: '^visual\.positional_embedding$'
  rename: vision_model.embeddings.position_embedding.weight
- {match: '^visual\.ln_pre\.', rename: vision_model.pre_layrnorm.}
- {match: '^visual\.ln_post\.', rename: vision_model.post_layernorm.}
- {match: '^visual\.transformer\.resblocks\.', rename: vision_model.encoder.layers.}
- {match: '^token_embedding\.', rename: text_model.embeddings.token_embedding.}
- {match: '^positional_embedding$', rename: text_model.embeddings.position_embedding.weight}
- {match: '^transformer\.resblocks\.', rename: text_model.encoder.layers.}
- {match: '^ln_final\.', rename: text_model.final_layer_norm.}
- match: '\.attn\.in_proj_'
  split: {into: [.self_attn.q_proj., .self_attn.k_proj., .self_attn.v_proj.]}
- {match: '\.attn\.out_proj\.', rename: .self_attn.out_proj.}
- {match: '\.ln_(\d)\.', rename: '.layer_norm\1.'}
- {match: '\.c_fc\.', rename: .fc1.}
- {match: '\.c_proj\.', rename: .fc2.}
""",
        heads=8,
    ),
    Pair(
        "GPT-NeoX, transformers to LitGPT",
        "attention",
        lambda: hf_decoder("GPTNeoXForCausalLM", num_attention_heads=3, rotary_pct=0.25),
        lambda: lit_decoder(
            n_head=3,
            n_query_groups=3,
            norm_class_name="LayerNorm",
            rotary_percentage=0.25,
            parallel_residual=True,
            bias=True,
        ),
        (logits, lambda m: m(tokens())),
        r"""
- {match: '^gpt_neox\.embed_in\.', rename: transformer.wte.}
- {match: '^gpt_neox\.layers\.', rename: transformer.h.}
- {match: '^gpt_neox\.final_layer_norm\.', rename: transformer.ln_f.}
- match: '\.attention\.query_key_value\.'
  rename: .attn.qkv.
  rearrange: {pattern: '(h three d) ... -> (three h d) ...', axes: {three: 3, d: 16}}
- {match: '\.attention\.dense\.', rename: .attn.proj.}
- {match: '\.input_layernorm\.', rename: .norm_1.}
- {match: '\.post_attention_layernorm\.', rename: .norm_2.}
- {match: '\.dense_h_to_4h\.', rename: .fc.}
- {match: '\.dense_4h_to_h\.', rename: .proj.}
""",
        heads=16,
    ),
    Pair(
        "Swin, torchvision to timm",
        "attention",
        lambda: torchvision.models.SwinTransformer(
            [4, 4], 24, [2, 2], [3, 6], [4, 4], num_classes=10
        ),
        lambda: timm.models.SwinTransformer(
            64, 4, embed_dim=24, depths=(2, 2), num_heads=(3, 6), window_size=4, num_classes=10
        ),
        (lambda m: m(images(64)), lambda m: m(images(64))),
        r"""
- {match: '\.relative_position_index$', drop: true}
- {match: '^features\.0\.0\.', rename: patch_embed.proj.}
- {match: '^features\.0\.2\.', rename: patch_embed.norm.}
- {match: '^features\.1\.', rename: layers.0.blocks.}
- {match: '^features\.2\.', rename: layers.1.downsample.}
- {match: '^features\.3\.', rename: layers.1.blocks.}
- {match: '\.mlp\.0\.', rename: .mlp.fc1.}
- {match: '\.mlp\.3\.', rename: .mlp.fc2.}
- {match: '^head\.', rename: head.fc.}
""",
        heads=8,
    ),
    Pair(
        "BERT encoder, transformers to torch.nn",
        "attention",
        lambda: hf_decoder("BertModel", hidden_size=40, num_attention_heads=4).encoder,
        lambda: nn.TransformerEncoder(
            nn.TransformerEncoderLayer(40, 4, 80, 0.0, "gelu", 1e-12, batch_first=True), 2
        ),
        (lambda m: m(floats(2, 11, 40))[0], lambda m: m(floats(2, 11, 40))),
        r"""
- {match: '^layer\.', rename: layers.}
- match: '\.attention\.self\.(query|key|value)\.'
  concat: {into: .self_attn.in_proj_, order: [query, key, value]}
- {match: '\.attention\.output\.dense\.', rename: .self_attn.out_proj.}
- {match: '\.attention\.output\.LayerNorm\.', rename: .norm1.}
- {match: '\.intermediate\.dense\.', rename: .linear1.}
- {match: '\.output\.dense\.', rename: .linear2.}
- {match: '\.output\.LayerNorm\.', rename: .norm2.}
""",
        heads=10,
    ),
    Pair(
        "Llama to Phi-3, in transformers",
        "attention",
        lambda: hf_decoder("LlamaForCausalLM"),
        lambda: hf_decoder("Phi3ForCausalLM"),
        (logits, logits),
        r"""
- {match: '\.(q|k|v)_proj\.', concat: {into: .qkv_proj., order: [q, k, v]}}
- {match: '\.(gate|up)_proj\.', concat: {into: .gate_up_proj., order: [gate, up]}}
""",
        heads=8,
    ),
    Pair(
        "Mixtral, LitGPT to transformers",
        "experts",
        lambda: lit_decoder(mlp_class_name="LLaMAMoE", n_expert=4, n_expert_per_token=2),
        lambda: hf_decoder("MixtralForCausalLM", num_local_experts=4, num_experts_per_tok=2),
        (lambda m: m(tokens()), logits),
        r"""
- {match: '^transformer\.wte\.', rename: model.embed_tokens.}
- {match: '^transformer\.h\.', rename: model.layers.}
- {match: '^transformer\.ln_f\.', rename: model.norm.}
- match: '\.attn\.qkv\.'
  split: {into: [.self_attn.q_proj., .self_attn.k_proj., .self_attn.v_proj.], sizes: [48, 16, 16]}
- {match: '\.attn\.proj\.', rename: .self_attn.o_proj.}
- {match: '\.norm_1\.', rename: .input_layernorm.}
- {match: '\.norm_2\.', rename: .post_attention_layernorm.}
- {match: '\.experts\.(\d+)\.', stack: {into: .experts.}}
- {match: '\.fc_(1|2)\.weight$', concat: {dim: 1, into: .gate_up_proj, order: ['1', '2']}}
- {match: '\.experts\.proj\.weight$', rename: .experts.down_proj}
""",
        heads=8,
    ),
    Pair(
        "Llama 4, Meta to transformers",
        "experts",
        meta_llama4,
        lambda: hf_decoder(
            "Llama4ForCausalLM",
            head_dim=8,
            intermediate_size=72,
            num_local_experts=4,
            use_qk_norm=False,
        ),
        (lambda m: m(llama4_types.TransformerInput(tokens(), 0)).logits, logits),
        r"""
- {match: '^tok_embeddings\.', rename: model.embed_tokens.}
- {match: '^(layers|norm)\.', rename: 'model.\1.'}
- {match: '^output\.', rename: lm_head.}
- {match: '\.attention\.w(q|k|v|o)\.', rename: '.self_attn.\1_proj.'}
- {match: '\.attention_norm\.', rename: .input_layernorm.}
- {match: '\.ffn_norm\.', rename: .post_attention_layernorm.}
- {match: '\.router_DE$', rename: .router.weight, transpose: true}
- match: '\.experts\.w(1|3)$'
  concat: {dim: 2, into: .experts.gate_up_proj, order: ['1', '3']}
- {match: '\.experts\.w2$', rename: .experts.down_proj}
- {match: '\.w1\.', rename: .gate_proj.}
- {match: '\.w2\.', rename: .down_proj.}
- {match: '\.w3\.', rename: .up_proj.}
""",
        heads=8,
    ),
]
