version: 1
description: BERT with every other layer, and room for new tokens
params: {new_tokens: 6}
checks: [{source: bert-base.yaml}]
rules:
  - match: '\.layer\.(?P<i>\d+)\.'
    where: i % 2 == 1
    drop: true
  - match: '\.layer\.(?P<i>\d+)\.'
    rename: .layer.${ordinal(i)}.
  - match: ['\.word_embeddings\.', '^cls\.predictions\.(bias|decoder\.)']
    resize: {shape: '${[shape[0] + new_tokens] + shape[1:]}', fill: mean}

  # The file on the hub has TensorFlow's names for norms, and heads that BertForMaskedLM lacks.
  - rename: {'\.gamma$': .weight, '\.beta$': .bias}
    optional: true
  - match: '^bert\.pooler\.|^cls\.seq_relationship\.'
    drop: true
    optional: true
output:
  config:
    num_hidden_layers: ${(config.num_hidden_layers + 1) // 2}
    vocab_size: ${config.vocab_size + new_tokens}
