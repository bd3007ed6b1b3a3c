name: CPU
on:
  pull_request:
  push:
    branches: [main]
permissions:
  contents: read
jobs:
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    env:
      CHROMIUM: google-chrome
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          # The last one is the default.
          python-version: |
            3.10
            3.12
            3.13
            3.11
      - name: Make room for torch, whose default build brings CUDA
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet /opt/ghc
      - run: .ci/run
      - if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: kvproof-cases
          path: kvproof-cases
          if-no-files-found: ignore
