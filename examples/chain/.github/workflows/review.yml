# Set REGRAFT_WHEEL. Checking needs neither PyTorch nor weights.
name: Review recipes

on:
  pull_request:
    paths: ['**.yaml', '**.yml', '**.json']

permissions:
  contents: read
  pull-requests: write

env:
  # Written here, since a pull request from a fork gets no repository variables.
  REGRAFT_WHEEL: PATH-OR-URL-OF-A-REGRAFT-WHEEL

jobs:
  review:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
          fetch-depth: 2  # The pull request as merged, and before it the base.
      - uses: actions/setup-python@v5
        with:
          python-version: '3.12'
      - name: Install Regraft
        run: pip install "$REGRAFT_WHEEL"
      - name: Render the diffs
        # A recipe that fails still gets its comment. The last step fails the job.
        run: |
          migrate check --base HEAD^1 --report markdown > "$RUNNER_TEMP/diff.md" || true
          cat "$RUNNER_TEMP/diff.md" >> "$GITHUB_STEP_SUMMARY"
      - name: Post them
        # A pull request from a fork cannot comment. Its diffs are in the job's summary.
        if: github.event.pull_request.head.repo.full_name == github.repository
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.number }}
          MARK: <!-- regraft review -->
        # Every workflow comments as github-actions[bot], so a mark tells which comment is this one's.
        run: |
          { echo "$MARK"; cat "$RUNNER_TEMP/diff.md"; } > "$RUNNER_TEMP/comment.md"
          issues="repos/$GITHUB_REPOSITORY/issues"
          ids=$(gh api --paginate "$issues/$NUMBER/comments" --jq \
            '.[] | select(.user.login == "github-actions[bot]" and (.body | startswith(env.MARK))) | .id')
          id=$(echo "$ids" | tail -n 1)
          if [ -n "$id" ]; then
            gh api --silent --method PATCH "$issues/comments/$id" --field "body=@$RUNNER_TEMP/comment.md"
          else
            gh api --silent --method POST "$issues/$NUMBER/comments" --field "body=@$RUNNER_TEMP/comment.md"
          fi
      - name: Annotate the recipes
        run: migrate check --base HEAD^1 --report github
