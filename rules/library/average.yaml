version: 1
description: Averages the checkpoints given as SOURCE
source: {combine: average}
rules: []
