version: 1
description: An nn.Sequential becomes a module with named layers
source: {like: ../first-release.yaml}
rules:
  - rename: {'^0\.': hidden., '^2\.': head.}
