version: 1
description: Renames weight_g and weight_v as parametrizations.weight_norm names them
allow: [stale-config]
rules:
  - match: '^(?P<layer>(?:.*\.)?)(?P<tensor>[^.]+)_(?P<part>g|v)$'
    where: has(layer + tensor + '_g') and has(layer + tensor + '_v')
    rename: "${layer}parametrizations.${tensor}.original${0 if part == 'g' else 1}"
