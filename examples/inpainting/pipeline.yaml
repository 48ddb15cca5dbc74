version: 1
format: diffusers
ordered: false
weights-files:
  text_encoder: model.safetensors
  unet: diffusion_pytorch_model.safetensors
  vae: diffusion_pytorch_model.safetensors
files: [tokenizer/tokenizer.json, tokenizer/tokenizer_config.json]
configs:
  model_index.json:
    _class_name: StableDiffusionPipeline
    _diffusers_version: '0.43.0'
    feature_extractor: [null, null]
    image_encoder: [null, null]
    requires_safety_checker: false
    safety_checker: [null, null]
    scheduler: [diffusers, DDIMScheduler]
    text_encoder: [transformers, CLIPTextModel]
    tokenizer: [transformers, CLIPTokenizer]
    unet: [diffusers, UNet2DConditionModel]
    vae: [diffusers, AutoencoderKL]
  scheduler/scheduler_config.json:
    _class_name: DDIMScheduler
    _diffusers_version: '0.43.0'
    beta_end: 0.02
    beta_schedule: linear
    beta_start: 0.0001
    clip_sample: false
    clip_sample_range: 1.0
    dynamic_thresholding_ratio: 0.995
    num_train_timesteps: 1000
    prediction_type: epsilon
    rescale_betas_zero_snr: false
    sample_max_value: 1.0
    set_alpha_to_one: true
    steps_offset: 1
    thresholding: false
    timestep_spacing: leading
    trained_betas: null
  text_encoder/config.json:
    architectures: [CLIPTextModel]
    attention_dropout: 0.0
    bos_token_id: 0
    dtype: float32
    eos_token_id: 1
    hidden_act: quick_gelu
    hidden_size: 16
    initializer_factor: 1.0
    initializer_range: 0.02
    intermediate_size: 24
    layer_norm_eps: 1.0e-05
    max_position_embeddings: 12
    model_type: clip_text_model
    num_attention_heads: 2
    num_hidden_layers: 1
    pad_token_id: 1
    projection_dim: 512
    transformers_version: '5.17.0'
    vocab_size: 54
  unet/config.json:
    _class_name: UNet2DConditionModel
    _diffusers_version: '0.43.0'
    act_fn: silu
    addition_embed_type: null
    addition_embed_type_num_heads: 64
    addition_time_embed_dim: null
    attention_head_dim: 2
    attention_type: default
    block_out_channels: [8]
    center_input_sample: false
    class_embed_type: null
    class_embeddings_concat: false
    conv_in_kernel: 3
    conv_out_kernel: 3
    cross_attention_dim: 16
    cross_attention_norm: null
    down_block_types: [CrossAttnDownBlock2D]
    downsample_padding: 1
    dropout: 0.0
    dual_cross_attention: false
    encoder_hid_dim: null
    encoder_hid_dim_type: null
    flip_sin_to_cos: true
    freq_shift: 0
    in_channels: 4
    layers_per_block: 1
    mid_block_only_cross_attention: null
    mid_block_scale_factor: 1
    mid_block_type: null
    norm_eps: 1.0e-05
    norm_num_groups: 2
    num_attention_heads: null
    num_class_embeds: null
    only_cross_attention: false
    out_channels: 4
    projection_class_embeddings_input_dim: null
    resnet_out_scale_factor: 1.0
    resnet_skip_time_act: false
    resnet_time_scale_shift: default
    reverse_transformer_layers_per_block: null
    sample_size: 16
    time_cond_proj_dim: null
    time_embedding_act_fn: null
    time_embedding_dim: null
    time_embedding_type: positional
    timestep_post_act: null
    transformer_layers_per_block: 1
    up_block_types: [UpBlock2D]
    upcast_attention: false
    use_linear_projection: false
  vae/config.json:
    _class_name: AutoencoderKL
    _diffusers_version: '0.43.0'
    act_fn: silu
    block_out_channels: [8]
    down_block_types: [DownEncoderBlock2D]
    force_upcast: true
    in_channels: 3
    latent_channels: 4
    latents_mean: null
    latents_std: null
    layers_per_block: 1
    mid_block_add_attention: false
    norm_num_groups: 2
    out_channels: 3
    sample_size: 32
    scaling_factor: 0.18215
    shift_factor: null
    up_block_types: [UpDecoderBlock2D]
    use_post_quant_conv: true
    use_quant_conv: true
tensors:
  text_encoder/embeddings.position_embedding.weight: {dtype: float32, shape: [12, 16]}
  text_encoder/embeddings.token_embedding.weight: {dtype: float32, shape: [54, 16]}
  text_encoder/encoder.layers.0.layer_norm1.bias: {dtype: float32, shape: [16]}
  text_encoder/encoder.layers.0.layer_norm1.weight: {dtype: float32, shape: [16]}
  text_encoder/encoder.layers.0.layer_norm2.bias: {dtype: float32, shape: [16]}
  text_encoder/encoder.layers.0.layer_norm2.weight: {dtype: float32, shape: [16]}
  text_encoder/encoder.layers.0.mlp.fc1.bias: {dtype: float32, shape: [24]}
  text_encoder/encoder.layers.0.mlp.fc1.weight: {dtype: float32, shape: [24, 16]}
  text_encoder/encoder.layers.0.mlp.fc2.bias: {dtype: float32, shape: [16]}
  text_encoder/encoder.layers.0.mlp.fc2.weight: {dtype: float32, shape: [16, 24]}
  text_encoder/encoder.layers.0.self_attn.k_proj.bias: {dtype: float32, shape: [16]}
  text_encoder/encoder.layers.0.self_attn.k_proj.weight: {dtype: float32, shape: [16, 16]}
  text_encoder/encoder.layers.0.self_attn.out_proj.bias: {dtype: float32, shape: [16]}
  text_encoder/encoder.layers.0.self_attn.out_proj.weight: {dtype: float32, shape: [16, 16]}
  text_encoder/encoder.layers.0.self_attn.q_proj.bias: {dtype: float32, shape: [16]}
  text_encoder/encoder.layers.0.self_attn.q_proj.weight: {dtype: float32, shape: [16, 16]}
  text_encoder/encoder.layers.0.self_attn.v_proj.bias: {dtype: float32, shape: [16]}
  text_encoder/encoder.layers.0.self_attn.v_proj.weight: {dtype: float32, shape: [16, 16]}
  text_encoder/final_layer_norm.bias: {dtype: float32, shape: [16]}
  text_encoder/final_layer_norm.weight: {dtype: float32, shape: [16]}
  unet/conv_in.bias: {dtype: float32, shape: [8]}
  unet/conv_in.weight: {dtype: float32, shape: [8, 4, 3, 3]}
  unet/conv_norm_out.bias: {dtype: float32, shape: [8]}
  unet/conv_norm_out.weight: {dtype: float32, shape: [8]}
  unet/conv_out.bias: {dtype: float32, shape: [4]}
  unet/conv_out.weight: {dtype: float32, shape: [4, 8, 3, 3]}
  unet/down_blocks.0.attentions.0.norm.bias: {dtype: float32, shape: [8]}
  unet/down_blocks.0.attentions.0.norm.weight: {dtype: float32, shape: [8]}
  unet/down_blocks.0.attentions.0.proj_in.bias: {dtype: float32, shape: [8]}
  unet/down_blocks.0.attentions.0.proj_in.weight: {dtype: float32, shape: [8, 8, 1, 1]}
  unet/down_blocks.0.attentions.0.proj_out.bias: {dtype: float32, shape: [8]}
  unet/down_blocks.0.attentions.0.proj_out.weight: {dtype: float32, shape: [8, 8, 1, 1]}
  unet/down_blocks.0.attentions.0.transformer_blocks.0.attn1.to_k.weight: {dtype: float32, shape: [8, 8]}
  unet/down_blocks.0.attentions.0.transformer_blocks.0.attn1.to_out.0.bias: {dtype: float32, shape: [8]}
  unet/down_blocks.0.attentions.0.transformer_blocks.0.attn1.to_out.0.weight: {dtype: float32, shape: [8, 8]}
  unet/down_blocks.0.attentions.0.transformer_blocks.0.attn1.to_q.weight: {dtype: float32, shape: [8, 8]}
  unet/down_blocks.0.attentions.0.transformer_blocks.0.attn1.to_v.weight: {dtype: float32, shape: [8, 8]}
  unet/down_blocks.0.attentions.0.transformer_blocks.0.attn2.to_k.weight: {dtype: float32, shape: [8, 16]}
  unet/down_blocks.0.attentions.0.transformer_blocks.0.attn2.to_out.0.bias: {dtype: float32, shape: [8]}
  unet/down_blocks.0.attentions.0.transformer_blocks.0.attn2.to_out.0.weight: {dtype: float32, shape: [8, 8]}
  unet/down_blocks.0.attentions.0.transformer_blocks.0.attn2.to_q.weight: {dtype: float32, shape: [8, 8]}
  unet/down_blocks.0.attentions.0.transformer_blocks.0.attn2.to_v.weight: {dtype: float32, shape: [8, 16]}
  unet/down_blocks.0.attentions.0.transformer_blocks.0.ff.net.0.proj.bias: {dtype: float32, shape: [64]}
  unet/down_blocks.0.attentions.0.transformer_blocks.0.ff.net.0.proj.weight: {dtype: float32, shape: [64, 8]}
  unet/down_blocks.0.attentions.0.transformer_blocks.0.ff.net.2.bias: {dtype: float32, shape: [8]}
  unet/down_blocks.0.attentions.0.transformer_blocks.0.ff.net.2.weight: {dtype: float32, shape: [8, 32]}
  unet/down_blocks.0.attentions.0.transformer_blocks.0.norm1.bias: {dtype: float32, shape: [8]}
  unet/down_blocks.0.attentions.0.transformer_blocks.0.norm1.weight: {dtype: float32, shape: [8]}
  unet/down_blocks.0.attentions.0.transformer_blocks.0.norm2.bias: {dtype: float32, shape: [8]}
  unet/down_blocks.0.attentions.0.transformer_blocks.0.norm2.weight: {dtype: float32, shape: [8]}
  unet/down_blocks.0.attentions.0.transformer_blocks.0.norm3.bias: {dtype: float32, shape: [8]}
  unet/down_blocks.0.attentions.0.transformer_blocks.0.norm3.weight: {dtype: float32, shape: [8]}
  unet/down_blocks.0.resnets.0.conv1.bias: {dtype: float32, shape: [8]}
  unet/down_blocks.0.resnets.0.conv1.weight: {dtype: float32, shape: [8, 8, 3, 3]}
  unet/down_blocks.0.resnets.0.conv2.bias: {dtype: float32, shape: [8]}
  unet/down_blocks.0.resnets.0.conv2.weight: {dtype: float32, shape: [8, 8, 3, 3]}
  unet/down_blocks.0.resnets.0.norm1.bias: {dtype: float32, shape: [8]}
  unet/down_blocks.0.resnets.0.norm1.weight: {dtype: float32, shape: [8]}
  unet/down_blocks.0.resnets.0.norm2.bias: {dtype: float32, shape: [8]}
  unet/down_blocks.0.resnets.0.norm2.weight: {dtype: float32, shape: [8]}
  unet/down_blocks.0.resnets.0.time_emb_proj.bias: {dtype: float32, shape: [8]}
  unet/down_blocks.0.resnets.0.time_emb_proj.weight: {dtype: float32, shape: [8, 32]}
  unet/time_embedding.linear_1.bias: {dtype: float32, shape: [32]}
  unet/time_embedding.linear_1.weight: {dtype: float32, shape: [32, 8]}
  unet/time_embedding.linear_2.bias: {dtype: float32, shape: [32]}
  unet/time_embedding.linear_2.weight: {dtype: float32, shape: [32, 32]}
  unet/up_blocks.0.resnets.0.conv1.bias: {dtype: float32, shape: [8]}
  unet/up_blocks.0.resnets.0.conv1.weight: {dtype: float32, shape: [8, 16, 3, 3]}
  unet/up_blocks.0.resnets.0.conv2.bias: {dtype: float32, shape: [8]}
  unet/up_blocks.0.resnets.0.conv2.weight: {dtype: float32, shape: [8, 8, 3, 3]}
  unet/up_blocks.0.resnets.0.conv_shortcut.bias: {dtype: float32, shape: [8]}
  unet/up_blocks.0.resnets.0.conv_shortcut.weight: {dtype: float32, shape: [8, 16, 1, 1]}
  unet/up_blocks.0.resnets.0.norm1.bias: {dtype: float32, shape: [16]}
  unet/up_blocks.0.resnets.0.norm1.weight: {dtype: float32, shape: [16]}
  unet/up_blocks.0.resnets.0.norm2.bias: {dtype: float32, shape: [8]}
  unet/up_blocks.0.resnets.0.norm2.weight: {dtype: float32, shape: [8]}
  unet/up_blocks.0.resnets.0.time_emb_proj.bias: {dtype: float32, shape: [8]}
  unet/up_blocks.0.resnets.0.time_emb_proj.weight: {dtype: float32, shape: [8, 32]}
  unet/up_blocks.0.resnets.1.conv1.bias: {dtype: float32, shape: [8]}
  unet/up_blocks.0.resnets.1.conv1.weight: {dtype: float32, shape: [8, 16, 3, 3]}
  unet/up_blocks.0.resnets.1.conv2.bias: {dtype: float32, shape: [8]}
  unet/up_blocks.0.resnets.1.conv2.weight: {dtype: float32, shape: [8, 8, 3, 3]}
  unet/up_blocks.0.resnets.1.conv_shortcut.bias: {dtype: float32, shape: [8]}
  unet/up_blocks.0.resnets.1.conv_shortcut.weight: {dtype: float32, shape: [8, 16, 1, 1]}
  unet/up_blocks.0.resnets.1.norm1.bias: {dtype: float32, shape: [16]}
  unet/up_blocks.0.resnets.1.norm1.weight: {dtype: float32, shape: [16]}
  unet/up_blocks.0.resnets.1.norm2.bias: {dtype: float32, shape: [8]}
  unet/up_blocks.0.resnets.1.norm2.weight: {dtype: float32, shape: [8]}
  unet/up_blocks.0.resnets.1.time_emb_proj.bias: {dtype: float32, shape: [8]}
  unet/up_blocks.0.resnets.1.time_emb_proj.weight: {dtype: float32, shape: [8, 32]}
  vae/decoder.conv_in.bias: {dtype: float32, shape: [8]}
  vae/decoder.conv_in.weight: {dtype: float32, shape: [8, 4, 3, 3]}
  vae/decoder.conv_norm_out.bias: {dtype: float32, shape: [8]}
  vae/decoder.conv_norm_out.weight: {dtype: float32, shape: [8]}
  vae/decoder.conv_out.bias: {dtype: float32, shape: [3]}
  vae/decoder.conv_out.weight: {dtype: float32, shape: [3, 8, 3, 3]}
  vae/decoder.mid_block.resnets.0.conv1.bias: {dtype: float32, shape: [8]}
  vae/decoder.mid_block.resnets.0.conv1.weight: {dtype: float32, shape: [8, 8, 3, 3]}
  vae/decoder.mid_block.resnets.0.conv2.bias: {dtype: float32, shape: [8]}
  vae/decoder.mid_block.resnets.0.conv2.weight: {dtype: float32, shape: [8, 8, 3, 3]}
  vae/decoder.mid_block.resnets.0.norm1.bias: {dtype: float32, shape: [8]}
  vae/decoder.mid_block.resnets.0.norm1.weight: {dtype: float32, shape: [8]}
  vae/decoder.mid_block.resnets.0.norm2.bias: {dtype: float32, shape: [8]}
  vae/decoder.mid_block.resnets.0.norm2.weight: {dtype: float32, shape: [8]}
  vae/decoder.mid_block.resnets.1.conv1.bias: {dtype: float32, shape: [8]}
  vae/decoder.mid_block.resnets.1.conv1.weight: {dtype: float32, shape: [8, 8, 3, 3]}
  vae/decoder.mid_block.resnets.1.conv2.bias: {dtype: float32, shape: [8]}
  vae/decoder.mid_block.resnets.1.conv2.weight: {dtype: float32, shape: [8, 8, 3, 3]}
  vae/decoder.mid_block.resnets.1.norm1.bias: {dtype: float32, shape: [8]}
  vae/decoder.mid_block.resnets.1.norm1.weight: {dtype: float32, shape: [8]}
  vae/decoder.mid_block.resnets.1.norm2.bias: {dtype: float32, shape: [8]}
  vae/decoder.mid_block.resnets.1.norm2.weight: {dtype: float32, shape: [8]}
  vae/decoder.up_blocks.0.resnets.0.conv1.bias: {dtype: float32, shape: [8]}
  vae/decoder.up_blocks.0.resnets.0.conv1.weight: {dtype: float32, shape: [8, 8, 3, 3]}
  vae/decoder.up_blocks.0.resnets.0.conv2.bias: {dtype: float32, shape: [8]}
  vae/decoder.up_blocks.0.resnets.0.conv2.weight: {dtype: float32, shape: [8, 8, 3, 3]}
  vae/decoder.up_blocks.0.resnets.0.norm1.bias: {dtype: float32, shape: [8]}
  vae/decoder.up_blocks.0.resnets.0.norm1.weight: {dtype: float32, shape: [8]}
  vae/decoder.up_blocks.0.resnets.0.norm2.bias: {dtype: float32, shape: [8]}
  vae/decoder.up_blocks.0.resnets.0.norm2.weight: {dtype: float32, shape: [8]}
  vae/decoder.up_blocks.0.resnets.1.conv1.bias: {dtype: float32, shape: [8]}
  vae/decoder.up_blocks.0.resnets.1.conv1.weight: {dtype: float32, shape: [8, 8, 3, 3]}
  vae/decoder.up_blocks.0.resnets.1.conv2.bias: {dtype: float32, shape: [8]}
  vae/decoder.up_blocks.0.resnets.1.conv2.weight: {dtype: float32, shape: [8, 8, 3, 3]}
  vae/decoder.up_blocks.0.resnets.1.norm1.bias: {dtype: float32, shape: [8]}
  vae/decoder.up_blocks.0.resnets.1.norm1.weight: {dtype: float32, shape: [8]}
  vae/decoder.up_blocks.0.resnets.1.norm2.bias: {dtype: float32, shape: [8]}
  vae/decoder.up_blocks.0.resnets.1.norm2.weight: {dtype: float32, shape: [8]}
  vae/encoder.conv_in.bias: {dtype: float32, shape: [8]}
  vae/encoder.conv_in.weight: {dtype: float32, shape: [8, 3, 3, 3]}
  vae/encoder.conv_norm_out.bias: {dtype: float32, shape: [8]}
  vae/encoder.conv_norm_out.weight: {dtype: float32, shape: [8]}
  vae/encoder.conv_out.bias: {dtype: float32, shape: [8]}
  vae/encoder.conv_out.weight: {dtype: float32, shape: [8, 8, 3, 3]}
  vae/encoder.down_blocks.0.resnets.0.conv1.bias: {dtype: float32, shape: [8]}
  vae/encoder.down_blocks.0.resnets.0.conv1.weight: {dtype: float32, shape: [8, 8, 3, 3]}
  vae/encoder.down_blocks.0.resnets.0.conv2.bias: {dtype: float32, shape: [8]}
  vae/encoder.down_blocks.0.resnets.0.conv2.weight: {dtype: float32, shape: [8, 8, 3, 3]}
  vae/encoder.down_blocks.0.resnets.0.norm1.bias: {dtype: float32, shape: [8]}
  vae/encoder.down_blocks.0.resnets.0.norm1.weight: {dtype: float32, shape: [8]}
  vae/encoder.down_blocks.0.resnets.0.norm2.bias: {dtype: float32, shape: [8]}
  vae/encoder.down_blocks.0.resnets.0.norm2.weight: {dtype: float32, shape: [8]}
  vae/encoder.mid_block.resnets.0.conv1.bias: {dtype: float32, shape: [8]}
  vae/encoder.mid_block.resnets.0.conv1.weight: {dtype: float32, shape: [8, 8, 3, 3]}
  vae/encoder.mid_block.resnets.0.conv2.bias: {dtype: float32, shape: [8]}
  vae/encoder.mid_block.resnets.0.conv2.weight: {dtype: float32, shape: [8, 8, 3, 3]}
  vae/encoder.mid_block.resnets.0.norm1.bias: {dtype: float32, shape: [8]}
  vae/encoder.mid_block.resnets.0.norm1.weight: {dtype: float32, shape: [8]}
  vae/encoder.mid_block.resnets.0.norm2.bias: {dtype: float32, shape: [8]}
  vae/encoder.mid_block.resnets.0.norm2.weight: {dtype: float32, shape: [8]}
  vae/encoder.mid_block.resnets.1.conv1.bias: {dtype: float32, shape: [8]}
  vae/encoder.mid_block.resnets.1.conv1.weight: {dtype: float32, shape: [8, 8, 3, 3]}
  vae/encoder.mid_block.resnets.1.conv2.bias: {dtype: float32, shape: [8]}
  vae/encoder.mid_block.resnets.1.conv2.weight: {dtype: float32, shape: [8, 8, 3, 3]}
  vae/encoder.mid_block.resnets.1.norm1.bias: {dtype: float32, shape: [8]}
  vae/encoder.mid_block.resnets.1.norm1.weight: {dtype: float32, shape: [8]}
  vae/encoder.mid_block.resnets.1.norm2.bias: {dtype: float32, shape: [8]}
  vae/encoder.mid_block.resnets.1.norm2.weight: {dtype: float32, shape: [8]}
  vae/post_quant_conv.bias: {dtype: float32, shape: [4]}
  vae/post_quant_conv.weight: {dtype: float32, shape: [4, 4, 1, 1]}
  vae/quant_conv.bias: {dtype: float32, shape: [8]}
  vae/quant_conv.weight: {dtype: float32, shape: [8, 8, 1, 1]}
