version: 1
description: The hidden layer gets a learned scale, which starts at one
rules:
  - match: '^hidden\.bias$'
    add: {name: scale, method: ones}
