version: 1
description: A text-to-image pipeline, as the start of training for inpainting
checks: [{source: pipeline.yaml}]
params:
  # The latents, the mask, and the latents of the masked image.
  channels: ${config.unet.in_channels + 1 + config.vae.latent_channels}
rules:
  - match: '^unet/conv_in\.weight$'
    resize: {shape: [-1, '${channels}', -1, -1]}
output:
  config:
    unet/in_channels: ${channels}
    model_index/_class_name: StableDiffusionInpaintPipeline
