version: 1
source: {combine: average}
rules: []
