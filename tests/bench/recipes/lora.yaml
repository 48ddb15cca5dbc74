version: 1
inputs: {lora: {}}
rules:
  - match: '^lora:(.*)\.A$'
    compute:
      with: {b: 'lora:\1.B', w: '\1.weight'}
      value: w + 32 / 16 * (b @ x)
      into: '\1.weight'
  - {match: '^lora:', drop: true}
