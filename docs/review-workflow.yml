# Copy this to .github/workflows/. Set the repository variable REGRAFT_WHEEL to the path or URL of
# a Regraft wheel. Checking needs neither PyTorch nor weights.
name: Review recipes

on:
  pull_request:
    paths: ['**.yaml', '**.yml', '**.json']

permissions:
  contents: read
  pull-requests: write

jobs:
  review:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: '3.12'
      - name: Install Regraft
        env:
          WHEEL: ${{ vars.REGRAFT_WHEEL }}
        run: pip install "$WHEEL"
      - name: Render the diffs
        # A recipe that fails still gets its comment. The last step fails the job.
        run: |
          migrate check --report markdown > "$RUNNER_TEMP/diff.md" || true
          cat "$RUNNER_TEMP/diff.md" >> "$GITHUB_STEP_SUMMARY"
      - name: Post them
        # A pull request from a fork cannot comment. Its diffs are in the job's summary.
        if: github.event.pull_request.head.repo.full_name == github.repository
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.number }}
        run: gh pr comment "$NUMBER" --edit-last --create-if-none --body-file "$RUNNER_TEMP/diff.md"
      - name: Annotate the recipes
        run: migrate check --report github
