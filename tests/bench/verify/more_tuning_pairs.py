"""More pairs to tune on."""

from typing import Any

import timm
import torch
import torchvision
import whisper
from diffusers import UNet2DConditionModel
from llama_models.llama3 import args as llama3_args
from llama_models.llama3 import model as llama3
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
from torch import Tensor, nn
from torch.ao.nn import quantizable


def torchvision_regnet() -> nn.Module:
    stages = torchvision.models.regnet.BlockParams(
        [2, 2], [24, 56], [8, 8], [1.0, 1.0], [2, 2], se_ratio=0.25
    )
    return torchvision.models.RegNet(stages, num_classes=10)


def torchvision_convnext() -> nn.Module:
    stage = torchvision.models.convnext.CNBlockConfig
    return torchvision.models.ConvNeXt([stage(24, 40, 2), stage(40, None, 2)], num_classes=10)


def meta_llama() -> nn.Module:
    start_model_parallel()
    args = llama3_args.ModelArgs(
        dim=48, n_layers=2, n_heads=6, n_kv_heads=2, vocab_size=VOCAB, multiple_of=8,
        rope_theta=10000, max_batch_size=2, max_seq_len=32,
    )  # fmt: skip
    return llama3.Transformer(args)


def openai_whisper() -> nn.Module:
    sizes = whisper.model.ModelDimensions(
        n_mels=20, n_audio_ctx=15, n_audio_state=48, n_audio_head=4, n_audio_layer=2,
        n_vocab=VOCAB, n_text_ctx=14, n_text_state=48, n_text_head=4, n_text_layer=2,
    )  # fmt: skip
    return whisper.model.Whisper(sizes)


def hf_whisper() -> nn.Module:
    return hf(
        "WhisperForConditionalGeneration", vocab_size=VOCAB, num_mel_bins=20, d_model=48,
        encoder_layers=2, encoder_attention_heads=4, encoder_ffn_dim=192, max_source_positions=15,
        decoder_layers=2, decoder_attention_heads=4, decoder_ffn_dim=192, max_target_positions=14,
        pad_token_id=0, bos_token_id=1, eos_token_id=2, decoder_start_token_id=1, use_cache=False,
    )  # fmt: skip


def gpt(name: str, **config: Any) -> nn.Module:
    return hf(
        name, vocab_size=VOCAB, n_positions=32, n_embd=40, n_layer=2, n_head=4, n_inner=72,
        bos_token_id=1, eos_token_id=2, use_cache=False, **config,
    )  # fmt: skip


def unet(linear: bool) -> Any:
    return UNet2DConditionModel(
        block_out_channels=(24, 24),
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        layers_per_block=1,
        norm_num_groups=4,
        cross_attention_dim=20,
        attention_head_dim=3,  # The number of heads, despite its name.
        use_linear_projection=linear,
    )


def run_unet(model: Any) -> Tensor:
    return model(floats(1, 4, 6, 6), torch.tensor([37]), floats(1, 5, 20)).sample


PAIRS = [
    Pair(
        "RegNetY, torchvision to transformers",
        "convolutional",
        torchvision_regnet,
        lambda: hf(
            "RegNetForImageClassification",
            depths=[2, 2],
            hidden_sizes=[24, 56],
            groups_width=8,
            num_labels=10,
        ),
        (lambda m: m(images()), lambda m: m(images()).logits),
        r"""
- {match: '^stem\.0\.', rename: regnet.embedder.embedder.convolution.}
- {match: '^stem\.1\.', rename: regnet.embedder.embedder.normalization.}
- match: '^trunk_output\.block(?P<s>\d)\.block\d-'
  rename: 'regnet.encoder.stages.${s - 1}.layers.'
- {match: '\.(proj|f\.[abc])\.0\.', rename: '.\1.convolution.'}
- {match: '\.(proj|f\.[abc])\.1\.', rename: '.\1.normalization.'}
- {match: '\.proj\.', rename: .shortcut.}
- {match: '\.f\.a\.', rename: .layer.0.}
- {match: '\.f\.b\.', rename: .layer.1.}
- {match: '\.f\.se\.fc1\.', rename: .layer.2.attention.0.}
- {match: '\.f\.se\.fc2\.', rename: .layer.2.attention.2.}
- {match: '\.f\.c\.', rename: .layer.3.}
- {match: '^fc\.', rename: classifier.1.}
""",
    ),
    Pair(
        "MobileNetV2, torchvision to transformers",
        "convolutional",
        lambda: torchvision.models.MobileNetV2(10, width_mult=0.5),
        lambda: hf(
            "MobileNetV2ForImageClassification",
            depth_multiplier=0.5,
            tf_padding=False,
            layer_norm_eps=1e-5,
            num_labels=10,
        ),
        (lambda m: m(images(64)[:1]), lambda m: m(images(64)[:1]).logits),
        r"""
- {match: '^features\.0\.', rename: mobilenet_v2.conv_stem.first_conv.}
- {match: '^features\.18\.', rename: mobilenet_v2.conv_1x1.}
- {match: '^features\.1\.conv\.0\.', rename: mobilenet_v2.conv_stem.conv_3x3.}
- match: '^features\.1\.conv\.(?P<i>[12])\.'
  rename: 'mobilenet_v2.conv_stem.reduce_1x1.${i - 1}.'
- {match: '^features\.(?P<i>\d+)\.', rename: 'mobilenet_v2.layer.${i - 2}.'}
- {match: '\.conv\.0\.', rename: .expand_1x1.}
- {match: '\.conv\.1\.', rename: .conv_3x3.}
- {match: '\.conv\.(?P<i>[23])\.', rename: '.reduce_1x1.${i - 2}.'}
- {match: '^classifier\.1\.', rename: classifier.}
- {match: '\.0\.weight$', rename: .convolution.weight}
- {match: '\.1\.(\w+)$', rename: '.normalization.\1'}
""",
    ),
    Pair(
        "ConvNeXt, torchvision to transformers",
        "convolutional",
        torchvision_convnext,
        lambda: hf(
            "ConvNextForImageClassification",
            num_stages=2,
            depths=[2, 2],
            hidden_sizes=[24, 40],
            layer_norm_eps=1e-6,
            num_labels=10,
        ),
        (lambda m: m(images()), lambda m: m(images()).logits),
        r"""
- {match: '^features\.0\.0\.', rename: convnext.embeddings.patch_embeddings.}
- {match: '^features\.0\.1\.', rename: convnext.embeddings.layernorm.}
- {match: '^features\.1\.', rename: convnext.encoder.stages.0.layers.}
- {match: '^features\.2\.', rename: convnext.encoder.stages.1.downsampling_layer.}
- {match: '^features\.3\.', rename: convnext.encoder.stages.1.layers.}
- {match: '\.layer_scale$', rename: .layer_scale_parameter, reshape: [-1]}
- {match: '\.block\.0\.', rename: .dwconv.}
- {match: '\.block\.2\.', rename: .layernorm.}
- {match: '\.block\.3\.', rename: .pwconv1.}
- {match: '\.block\.5\.', rename: .pwconv2.}
- {match: '^classifier\.0\.', rename: convnext.layernorm.}
- {match: '^classifier\.2\.', rename: classifier.}
""",
    ),
    Pair(
        "LSTM, torch.nn to Keras",
        "recurrent",
        lambda: nn.LSTM(10, 18, 2, batch_first=True),
        lambda: keras_stack("LSTM", 10, 18),
        (lambda m: m(floats(2, 7, 10))[0], lambda m: m(floats(2, 7, 10))),
        r"""
- {match: '^bias_ih_', compute: {with: {hidden: bias_hh_}, value: x + hidden}}
- {match: '^bias_hh_', drop: true}
- {match: '^weight_', transpose: true}
- {match: '^(\w+)_l0$', rename: '0.cell._torch_params.lstm/lstm_cell/\1'}
- {match: '^(\w+)_l1$', rename: '1.cell._torch_params.lstm_1/lstm_cell/\1'}
- {match: '/weight_ih$', rename: /kernel}
- {match: '/weight_hh$', rename: /recurrent_kernel}
- {match: '/bias_ih$', rename: /bias}
- {match: '/seed_generator_state$', initialize: target}
""",
    ),
    Pair(
        "LSTM, torch.nn to torch.ao's quantizable",
        "recurrent",
        lambda: nn.LSTM(10, 18, 2),
        lambda: quantizable.LSTM(10, 18, 2, split_gates=True),
        (lambda m: m(floats(7, 2, 10))[0], lambda m: m(floats(7, 2, 10))[0]),
        r"""
- {match: '^(weight|bias)_(i|h)h_l(\d)$', rename: 'layers.\3.layer_fw.cell.\2gates.\1'}
- match: 'gates\.'
  split: {into: [gates.input., gates.forget., gates.cell., gates.output.]}
""",
    ),
    Pair(
        "Llama 3, Meta to transformers",
        "attention",
        meta_llama,
        lambda: hf_decoder("LlamaForCausalLM", intermediate_size=128),
        (lambda m: m(tokens(), 0), logits),
        r"""
- {match: '^tok_embeddings\.', rename: model.embed_tokens.}
- {match: '^(layers|norm)\.', rename: 'model.\1.'}
- {match: '^output\.', rename: lm_head.}
- match: '\.w(q|k)\.'
  rearrange: {pattern: '(h d two) i -> (h two d) i', axes: {d: 4, two: 2}}
- {match: '\.attention\.w(q|k|v|o)\.', rename: '.self_attn.\1_proj.'}
- {match: '\.attention_norm\.', rename: .input_layernorm.}
- {match: '\.ffn_norm\.', rename: .post_attention_layernorm.}
- {match: '\.feed_forward\.w1\.', rename: .mlp.gate_proj.}
- {match: '\.feed_forward\.w2\.', rename: .mlp.down_proj.}
- {match: '\.feed_forward\.w3\.', rename: .mlp.up_proj.}
""",
        heads=8,
    ),
    Pair(
        "Whisper, OpenAI to transformers",
        "attention",
        openai_whisper,
        hf_whisper,
        (
            lambda m: m(floats(2, 20, 30), tokens()),
            lambda m: m(floats(2, 20, 30), decoder_input_ids=tokens()).logits,
        ),
        r"""
- {match: '^(encoder|decoder)\.', rename: 'model.\1.'}
- {match: '\.blocks\.', rename: .layers.}
- {match: '\.positional_embedding$', rename: .embed_positions.weight}
- {match: '\.token_embedding\.', rename: .embed_tokens.}
- {match: '\.(ln|ln_post)\.', rename: .layer_norm.}
- {match: '\.attn\.', rename: .self_attn.}
- {match: '\.cross_attn\.', rename: .encoder_attn.}
- {match: '\.query\.', rename: .q_proj.}
- {match: '\.key\.', rename: .k_proj.}
- {match: '\.value\.', rename: .v_proj.}
- {match: '\.out\.', rename: .out_proj.}
- {match: '\.attn_ln\.', rename: .self_attn_layer_norm.}
- {match: '\.cross_attn_ln\.', rename: .encoder_attn_layer_norm.}
- {match: '\.mlp_ln\.', rename: .final_layer_norm.}
- {match: '\.mlp\.0\.', rename: .fc1.}
- {match: '\.mlp\.2\.', rename: .fc2.}
- {match: '^model\.decoder\.embed_tokens\.', tie: proj_out.}
""",
        heads=12,
    ),
    Pair(
        "DINOv2, timm to transformers",
        "attention",
        lambda: timm.models.VisionTransformer(
            32, 8, num_classes=0, embed_dim=40, depth=2, num_heads=4, init_values=1.0
        ),
        lambda: hf(
            "Dinov2Model",
            image_size=32,
            patch_size=8,
            hidden_size=40,
            num_hidden_layers=2,
            num_attention_heads=4,
            use_mask_token=False,
        ),
        (lambda m: m.forward_features(images()), lambda m: m(images()).last_hidden_state),
        r"""
- {match: '^cls_token$', rename: embeddings.cls_token}
- {match: '^pos_embed$', rename: embeddings.position_embeddings}
- {match: '^patch_embed\.proj\.', rename: embeddings.patch_embeddings.projection.}
- {match: '^blocks\.', rename: encoder.layer.}
- {match: '^norm\.', rename: layernorm.}
- match: '\.attn\.qkv\.'
  split:
    into: [.attention.attention.query., .attention.attention.key., .attention.attention.value.]
- {match: '\.attn\.proj\.', rename: .attention.output.dense.}
- {match: '\.ls(\d)\.gamma$', rename: '.layer_scale\1.lambda1'}
""",
        heads=10,
    ),
    Pair(
        "GPT-2 to GPTBigCode, in transformers",
        "attention",
        lambda: gpt("GPT2LMHeadModel"),
        lambda: gpt("GPTBigCodeForCausalLM", multi_query=False),
        (logits, logits),
        r"""
- {match: '\.c_(attn|proj|fc)\.weight$', transpose: true}
- match: '\.c_attn\.'
  rearrange: {pattern: '(three h d) ... -> (h three d) ...', axes: {three: 3, d: 10}}
""",
        heads=10,
    ),
    Pair(
        "Stable Diffusion's UNet, convolutional to linear projections, in diffusers",
        "attention",
        lambda: unet(linear=False),
        lambda: unet(linear=True),
        (run_unet, run_unet),
        r"""
- {match: '\.proj_(in|out)\.weight$', rearrange: 'o i 1 1 -> o i'}
""",
        heads=8,
    ),
    Pair(
        "Qwen3-MoE, transformers to LitGPT",
        "experts",
        lambda: hf_decoder(
            "Qwen3MoeForCausalLM",
            head_dim=12,
            moe_intermediate_size=28,
            num_experts=5,
            num_experts_per_tok=2,
            norm_topk_prob=True,
        ),
        lambda: lit_decoder(
            head_size=12,
            norm_qk=True,
            mlp_class_name="LLaMAMoE",
            moe_intermediate_size=28,
            n_expert=5,
            n_expert_per_token=2,
        ),
        (logits, lambda m: m(tokens())),
        r"""
- {match: '^model\.embed_tokens\.', rename: transformer.wte.}
- {match: '^model\.layers\.', rename: transformer.h.}
- {match: '^model\.norm\.', rename: transformer.ln_f.}
- {match: '\.self_attn\.(q|k|v)_proj\.', concat: {into: .attn.qkv., order: [q, k, v]}}
- {match: '\.self_attn\.o_proj\.', rename: .attn.proj.}
- {match: '\.self_attn\.(q|k)_norm\.', rename: '.attn.norm_\1.'}
- {match: '\.input_layernorm\.', rename: .norm_1.}
- {match: '\.post_attention_layernorm\.', rename: .norm_2.}
- {match: '\.gate_up_proj$', split: {dim: 1, into: [.fc_1.weight, .fc_2.weight]}}
- {match: '\.down_proj$', rename: .proj.weight}
- {match: '\.experts\.', unstack: {into: '.experts.${index}.'}}
""",
        heads=12,
    ),
    Pair(
        "GraniteMoE to Mixtral, in transformers",
        "experts",
        lambda: hf_decoder(
            "GraniteMoeForCausalLM",
            num_local_experts=4,
            embedding_multiplier=3.0,
            attention_multiplier=0.25,
            residual_multiplier=0.5,
            logits_scaling=6.0,
        ),
        lambda: hf_decoder("MixtralForCausalLM", num_local_experts=4),
        (logits, logits),
        r"""
- {match: '\.block_sparse_moe\.', rename: .mlp.}
- {match: '\.router\.', rename: .gate.}
- {match: '\.embed_tokens\.', compute: x * 3}
- {match: '\.q_proj\.', compute: x * 0.25 * sqrt(8)}
- {match: '\.(o|down)_proj', compute: x * 0.5}
- {match: '^lm_head\.', compute: x / 6}
""",
        heads=8,
    ),
]
