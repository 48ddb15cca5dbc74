# Drafted by `migrate suggest`. Read its comments before you rely on it.
version: 1
source: {like: old.yaml}
target: new.yaml
rules:
  - use: strip-wrappers
  # NO PLACE: nothing in the target fits these
  #   module.discriminator.{0..2}.weight
  - {match: '^discriminator\.', drop: true}
  - {match: '^encoder\.', rename: blocks.}
  - {match: '\.kernel$', rename: '.weight'}
  - {match: '\.ln\.gamma$', rename: '.norm.weight'}
  - {match: '^classifier\.', rename: head.}
  - {match: '\.mlp\.weight$', transpose: true}
  # GUESS: another order of axes would fit as well, as with any square matrix
  # GUESS: the parts could be in another order, or interleaved
  #   blocks.{0..5}.attn.{q,k,v}.weight
  - match: '\.qkv\.'
    split: {dim: 0, into: ['.q.', '.k.', '.v.']}
