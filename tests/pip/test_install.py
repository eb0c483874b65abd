import shutil

import pytest

import qfs
from support.mounting import run_qfs
from support.pip_installs import WAYS, installed
from support.users import needs_root

READ = """
import importlib.metadata, pathlib, qfs
assert importlib.metadata.version("libqfs") == qfs.__version__
assert pathlib.Path(qfs.__file__).with_name("py.typed").exists()
print(qfs.open("demo.gguf").checkpoint["model.layers.0.self_attn.q_proj.weight"][1:3, ::9].tolist())
"""


@needs_root
@pytest.mark.parametrize("way", WAYS)
def test_the_module_and_the_command_work(way, demo):
    want = qfs.open(demo).checkpoint["model.layers.0.self_attn.q_proj.weight"][1:3, ::9].tolist()
    with installed(way) as (home, run):
        shutil.copy(demo, home)
        assert run("python", "-c", READ) == f"{want}\n"
        assert run("qfs", "ls", "--hash", demo.name) == run_qfs("ls", "--hash", demo).stdout
        packages = {line.split("==")[0].split()[0] for line in run("pip", "freeze").splitlines()}
        assert packages == {"libqfs", "numpy"}
