- id: regraft-check
  name: Check Regraft recipes
  description: Validates every recipe and dry-runs it on its descriptions. Needs no weights.
  language: system
  # An edited description breaks a recipe that was not touched, so all of them are checked.
  entry: regraft check --quiet
  pass_filenames: false
  files: '\.(ya?ml|json)$'
- id: regraft-new-check
  name: Check that the model has its Regraft migration
  description: Fails if the model of migrations/models.py is not the chain's last version.
  language: system
  entry: regraft new --check --quiet
  pass_filenames: false
  types: [python]
