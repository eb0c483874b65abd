import sys

import pytest

from support.mounting import BUILD, IS_SANITIZED

# Only a sanitized interpreter can load a sanitized module. `meson test` runs these in one.
collect_ignore_glob = ["*"] if IS_SANITIZED and not sys.executable.startswith(str(BUILD)) else []


@pytest.fixture
def model(demo):
    import qfs

    with qfs.open(demo) as opened:
        yield opened
