name: Nightly
on:
  schedule:
    - cron: "41 2 * * *"
  workflow_dispatch:
permissions:
  contents: read
jobs:
  soak:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Make room for torch, whose default build brings CUDA
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet /opt/ghc
      - run: pip install tox
      - run: tox -e soak,recall-scripts
  releases:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        environment: [vllm-newest, vllm034, vllm030, vllm024, vllm016]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Make room for torch, whose default build brings CUDA
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet /opt/ghc
      - run: pip install tox
      - run: tox -e ${{ matrix.environment }}
      - if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: kvproof-cases-${{ matrix.environment }}
          path: kvproof-cases
          if-no-files-found: ignore
  smoke:
    runs-on: [self-hosted, linux, cuda]
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install tox
      - run: tox -e gpu -- --hypothesis-profile nightly --kvproof-seed random --timeout 3600
      - if: ${{ !cancelled() }}
        run: .tox/gpu/bin/kvproof check builtin --device cuda --seconds 600
      - if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: kvproof-cases
          path: kvproof-cases
          if-no-files-found: ignore
