"""make_pipeline.py FOLDER: saves a tiny random Stable Diffusion."""

import string
import sys

import torch
from diffusers import AutoencoderKL, DDIMScheduler, StableDiffusionPipeline, UNet2DConditionModel
from transformers import CLIPTextConfig, CLIPTextModel, CLIPTokenizer

torch.manual_seed(0)
letters = [letter + end for letter in string.ascii_lowercase for end in ["", "</w>"]]
tokens = ["<|startoftext|>", "<|endoftext|>", *letters]
text_config = CLIPTextConfig(
    vocab_size=len(tokens),
    hidden_size=16,
    intermediate_size=24,
    num_hidden_layers=1,
    num_attention_heads=2,
    max_position_embeddings=12,
    bos_token_id=0,
    eos_token_id=1,
)
unet = UNet2DConditionModel(
    sample_size=16,
    block_out_channels=[8],
    down_block_types=["CrossAttnDownBlock2D"],
    up_block_types=["UpBlock2D"],
    mid_block_type=None,
    layers_per_block=1,
    norm_num_groups=2,
    attention_head_dim=2,
    cross_attention_dim=16,
)
StableDiffusionPipeline(
    vae=AutoencoderKL(block_out_channels=[8], norm_num_groups=2, mid_block_add_attention=False),
    text_encoder=CLIPTextModel(text_config),
    tokenizer=CLIPTokenizer({token: i for i, token in enumerate(tokens)}, [], model_max_length=12),
    unet=unet,
    scheduler=DDIMScheduler(steps_offset=1, clip_sample=False),
    safety_checker=None,
    feature_extractor=None,
    requires_safety_checker=False,
).save_pretrained(sys.argv[1])
