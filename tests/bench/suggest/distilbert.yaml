version: 1
description: BERT to DistilBERT, with every other layer
rules:
  - {match: ['^pooler\.', '\.token_type_embeddings\.', '\.layer\.\d*[13579]\.'], drop: true}
  - rename:
      '^encoder\.layer\.(\d+)\.': 'transformer.layer.${$1 // 2}.'
      '\.self\.(q|k|v)\w+\.': '.\1_lin.'
      '\.attention\.output\.dense\.': .attention.out_lin.
      '\.attention\.output\.LayerNorm\.': .sa_layer_norm.
      '\.intermediate\.dense\.': .ffn.lin1.
      '\.output\.dense\.': .ffn.lin2.
      '\.output\.LayerNorm\.': .output_layer_norm.
