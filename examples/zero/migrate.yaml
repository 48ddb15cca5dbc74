version: 1
description: A ZeRO run, consolidated, for the version with a trunk
source:
  like: run.yaml
  follow: [optimizer]
rules:
  - match: '^body\.'
    rename: trunk.
