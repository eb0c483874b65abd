# The steps are the project's own scripts, so a failure here can be repeated on any machine.
name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    # clang-format and clang-tidy judge differently from release to release, so this is the Debian that we develop on.
    container:
      image: debian:12
      # The tests mount filesystems, and make mount namespaces.
      options: --privileged
    steps:
      # Without git, the checkout would be an archive, which the linters and pip cannot use.
      - run: apt-get update -qq && apt-get install -y -qq git
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory '*'
      - run: .ci/run
      - run: scripts/build-deb
