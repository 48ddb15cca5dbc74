# Set repo and rev. The hooks run the `regraft` on the path, and the second one needs PyTorch.
repos:
  - repo: URL-OF-REGRAFT
    rev: A-COMMIT
    hooks:
      - id: regraft-check
      - id: regraft-new-check
