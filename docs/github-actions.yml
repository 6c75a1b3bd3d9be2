# Copy to .github/workflows/kerncheck.yml. It checks a pull request's base and head, and compares them.
name: kerncheck

# Never pull_request_target: cases are code, and that event would hand a fork your secrets.
on:
  pull_request:
    types: [opened, synchronize, reopened, labeled, unlabeled]

permissions:
  contents: read

concurrency:
  group: kerncheck-${{ github.event.pull_request.number }}
  cancel-in-progress: true

env:
  # A pull request with the label allow-bits may change the bits of any case.
  ALLOW_BITS: ${{ contains(github.event.pull_request.labels.*.name, 'allow-bits') }}

jobs:
  cpu:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    env:
      BACKEND: cpu
    steps: &steps
      - uses: actions/checkout@v5
        with:
          fetch-depth: 2 # the merge commit and its first parent, which is the base
          persist-credentials: false

      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"

      - name: Install
        # The file pins torch, kerncheck and whatever your cases import.
        run: |
          python -m venv --clear "$RUNNER_TEMP/venv"
          "$RUNNER_TEMP/venv/bin/pip" install -r "requirements-$BACKEND.txt"
          echo "$RUNNER_TEMP/venv/bin" >> "$GITHUB_PATH"

      - name: Check the base
        run: |
          git checkout --quiet "$GITHUB_SHA^1"
          # Its findings are not this pull request's, and it may have no cases yet.
          kerncheck run --backend "$BACKEND" --out reports/base || true
          git checkout --quiet "$GITHUB_SHA"

      - name: Check the head
        run: |
          # Where there is a base, head runs its examples too, and the diff decides about bits and findings.
          replay=()
          if [ -f reports/base/results.json ]; then replay=(--baseline reports/base --allow-bits '*'); fi
          status=0
          kerncheck run --backend "$BACKEND" --out reports/head "${replay[@]}" || status=$?
          if [ "$status" = 1 ] && [ -f reports/base/results.json ]; then status=0; fi
          exit "$status"

      - name: Compare
        if: ${{ !cancelled() && hashFiles('reports/base/results.json') != '' }}
        run: |
          allowed=()
          if [ "$ALLOW_BITS" = true ]; then allowed=(--allow-bits '*'); fi
          kerncheck diff reports/base reports/head --out reports/diff "${allowed[@]}"

      - name: Publish the summary
        if: ${{ !cancelled() }}
        run: |
          for summary in reports/diff/summary.md reports/head/summary.md; do
            if [ -f "$summary" ]; then cat "$summary" >> "$GITHUB_STEP_SUMMARY"; fi
          done

      - name: Upload the reports
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: kerncheck-${{ env.BACKEND }}
          path: |
            reports/base
            reports/head
            reports/diff

  gpu:
    # Not for forks. A fork can edit this line, so also require approval for outside contributors' workflows.
    if: github.event.pull_request.head.repo.full_name == github.repository
    runs-on: [self-hosted, linux, x64] # add your GPU runners' label
    timeout-minutes: 60
    env:
      BACKEND: cuda
    steps: *steps
