# The hooks use the tools that `make setup` puts in .venv, so they agree with `make lint` and need no download.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --fix --force-exclude
        language: system
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format --force-exclude
        language: system
        types: [python]
      - id: lint
        name: types and imports
        entry: make lint
        language: system
        types: [python]
        pass_filenames: false
