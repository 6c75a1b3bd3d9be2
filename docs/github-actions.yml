# Copy to .github/workflows/kerncheck.yml. It runs a pull request's cases against its code and its base's.
name: kerncheck

# Never pull_request_target: cases are code, and that event would hand a fork your secrets.
on:
  pull_request:
    types: [opened, synchronize, reopened, labeled, unlabeled]

permissions:
  contents: read
  security-events: write # for the findings on the pull request's lines

concurrency:
  group: kerncheck-${{ github.event.pull_request.number }}
  cancel-in-progress: true

env:
  # A pull request with the label allow-bits may change the bits of any case, and weaken it.
  ALLOW_BITS: ${{ contains(github.event.pull_request.labels.*.name, 'allow-bits') }}

jobs:
  cpu:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    env:
      BACKEND: cpu
    steps: &steps
      - uses: actions/checkout@v7
        with:
          fetch-depth: 2 # the merge commit and its first parent, which is the base
          persist-credentials: false

      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"

      - name: Install
        # The file pins torch, kerncheck and whatever your cases import.
        run: |
          python -m venv --clear "$RUNNER_TEMP/venv"
          "$RUNNER_TEMP/venv/bin/pip" install -r "requirements-$BACKEND.txt"
          echo "$RUNNER_TEMP/venv/bin" >> "$GITHUB_PATH"

      - name: Compare
        # Add --build COMMAND if your cases need something built first.
        run: |
          allowed=()
          if [ "$ALLOW_BITS" = true ]; then allowed=(--allow-bits '*'); fi
          kerncheck compare "$GITHUB_SHA^1" --backend "$BACKEND" "${allowed[@]}"

      - name: Publish the summary
        if: ${{ !cancelled() && hashFiles('reports/diff/summary.md') != '' }}
        run: cat reports/diff/summary.md >> "$GITHUB_STEP_SUMMARY"

      - name: Show the findings on their lines
        if: ${{ !cancelled() && hashFiles('reports/diff/findings.sarif') != '' }}
        continue-on-error: true # a private repository may not have code scanning
        uses: github/codeql-action/upload-sarif@v4
        with:
          sarif_file: reports/diff/findings.sarif
          category: kerncheck-${{ env.BACKEND }}

      - name: Upload the reports
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: kerncheck-${{ env.BACKEND }}
          path: reports/diff

  gpu:
    # Not for forks. A fork can edit this line, so also require approval for outside contributors' workflows.
    if: github.event.pull_request.head.repo.full_name == github.repository
    runs-on: [self-hosted, linux, x64] # add your GPU runners' label
    timeout-minutes: 60
    env:
      BACKEND: cuda
    steps: *steps
