version: 1
rules:
  - {match: post_attention, drop: true}
  - {match: '^model\.', rename: ''}
