version: 1
description: Merges the PEFT LoRA adapter given as `--input lora=PATH` into its base model
params:
  strength: 1.0
inputs:
  lora: {find: [adapter_model.safetensors, adapter_model.bin], config: adapter_config.json}
rules:
  - expect:
      that: get(inputs.lora.config, 'peft_type', 'LORA') == 'LORA'
      message: this adapter is no LoRA
  - expect:
      that: >-
        get(inputs.lora.config, 'init_lora_weights', true)
        in [true, false, 'gaussian', 'eva', 'orthogonal']
      message: this init_lora_weights changes the base model, so save the adapter as a plain LoRA
  - expect:
      that: not get(inputs.lora.config, 'alpha_pattern')
      message: merge-lora does not support alpha_pattern
  - expect:
      that: not get(inputs.lora.config, 'use_dora')
      message: merge-lora does not support DoRA
  - expect:
      that: >-
        not (get(inputs.lora.config, 'layer_replication') or get(inputs.lora.config, 'use_qalora')
        or get(inputs.lora.config, 'target_parameters') or get(inputs.lora.config, 'use_bdlora')
        or get(inputs.lora.config, 'alora_invocation_tokens')
        or get(inputs.lora.config, 'arrow_config') or get(inputs.lora.config, 'kasa_config'))
      message: >-
        merge-lora does not support layer_replication, target_parameters, QALoRA, BD-LoRA, aLoRA,
        Arrow or KaSA

  - dequantize: true
    optional: true

  - match: '^lora:base_model\.model\.'
    rename: 'lora:'
  - match: '^(lora:.*)\.base_layer\.'
    rename: '\1.'
    optional: true
  # With `bias: all`, PEFT writes a saved module's bias under these names as well as its own.
  - match: '^lora:.*\.(modules_to_save|original_module)\.(.*\.)?bias$'
    drop: true
    optional: true
  - transformers-names: {to: loaded, for: lora}
  # A model saved without its head lacks the first part of each name, as GPT-2 lacks `transformer.`.
  - match: '^lora:(?P<top>[^.]+\.)(?P<layer>.+?)(?P<rest>\.lora_.*|\.weight|\.bias)$'
    where: has(str(layer) + '.weight') and not has(top + str(layer) + '.weight')
    rename: 'lora:${layer}${rest}'
    optional: true

  # PEFT trains a copy of the embedding, and leaves a tied head on the old one.
  - match: '^lora:(?:.*\.)?(?P<table>embed_tokens|wte|word_embeddings|shared)\.weight$'
    when: >-
      'LM' in (get(config, 'architectures') or [''])[0]
      or 'Generation' in (get(config, 'architectures') or [''])[0]
    expect:
      that: >-
        table not in (get(inputs.lora.config, 'modules_to_save') or [])
        or has('lm_head.weight') or has('lora:lm_head.weight')
      message: >-
        the adapter replaces the embedding but not the head that is tied to it, so first `copy`
        the embedding to lm_head.weight and set tie_word_embeddings to false
    optional: true

  - match: '^lora:.*\.lora_embedding_A$'
    when: get(config, 'tie_word_embeddings')
    expect:
      that: has('lm_head.weight')
      warn: true
      message: >-
        the head is tied to this embedding, so it changes too; to keep it, first `copy` the
        embedding to lm_head.weight and set tie_word_embeddings to false
    optional: true

  # Whole tensors: modules_to_save, trained biases and resized embeddings.
  - match: '^lora:'
    except: '\.lora_|\.trainable_tokens_'
    rename: ''
    overwrite: true
    optional: true

  # Each A becomes the scaled product B @ A, which is then added to its weight and rounded once.
  - match: '^(?P<layer>lora:.+)\.lora_(?P<kind>embedding_|)A(?P<end>\.weight|)$'
    compute:
      with: {b: '${layer}.lora_${kind}B${end}'}
      value: >-
        (reshape(b, b.shape[:2]) @ reshape(x, [x.shape[0], -1]))
        * (strength * inputs.lora.config.lora_alpha
        / (sqrt(x.shape[0]) if get(inputs.lora.config, 'use_rslora') else x.shape[0]))
      into: ${layer}.lora_${kind}B${end}
      dtype: ${'float64' if dtype == 'float64' else 'float32'}
  # The config has one fan_in_fan_out for all layers, so a shape that can tell goes before it.
  - match: '^lora:(?P<layer>.+)\.lora_(?P<kind>embedding_|)B(?:\.weight)?$'
    compute:
      with: {w: '${layer}.weight'}
      value: >-
        w + (reshape(x, w.shape) if w.ndim > 2
        else transpose(x) if kind or w.shape != x.shape
        or (w.shape[0] == w.shape[1] and get(inputs.lora.config, 'fan_in_fan_out'))
        else x)
      into: ${layer}.weight
    optional: true

  - transformers-names: source
