"""No front end accepts and ignores an option that chooses data. The options come from the library's own table."""

import os
import re
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import qfs
from models import all_builders
from models.adapters import write_peft
from support import c_api
from support.containers import write_model
from support.described import flags_for
from support.gguf_file import write_gguf
from support.hub import as_cache_entry
from support.in_process import keywords
from support.mounting import QFS, REPOSITORY, Mount, mountpoint, run_mount, run_qfs
from support.tiny_gguf import write_llama

TABLE = dict(re.findall(r'^    \{"(\w+)", OPTIONS_\w+, (\w+),', (REPOSITORY / "lib/options.c").read_text(), re.M))
CHOICES = [name for name, kind in TABLE.items() if kind != "TUNING"]


class Refused(Exception):
    pass


def through_mount(source, name, options):
    with mountpoint() as point:
        result = run_mount(source, point, *options)
        if result.returncode:
            raise Refused(result.stderr)
        return Mount(point).tensor(name).tobytes()


def through_command(source, name, options):
    result = subprocess.run([QFS, "cat", source, name, *flags_for(options)], capture_output=True, timeout=60)
    assert result.returncode in (0, 1, 2)
    if result.returncode:
        raise Refused(result.stderr.decode())
    return result.stdout


def through_c(source, name, options):
    try:
        with c_api.opened(Path(source), ",".join(options)) as model:
            return c_api.read_tensor(model, name)
    except c_api.Failure as failure:
        raise Refused(str(failure)) from None


def through_python(source, name, options):
    try:
        with qfs.open(source, **keywords(options)) as model:
            return model[name].numpy().tobytes()
    except qfs.Error as error:
        raise Refused(str(error)) from None


FRONT_ENDS = [through_mount, through_command, through_c, through_python]


def filled(value):
    return np.full((2, 2), value, np.float32)


def model_of(folder, value, name="w.weight"):
    return write_model(folder, {name: filled(value)})


class Choice(NamedTuple):
    """Two values of an option, which must give the tensor different values, or else be refused."""

    source: str | Path
    values: list
    tensor: str = "w.weight"
    is_refused: bool = False


def variant(folder):
    for value in 1, 2:
        write_gguf(folder / f"m-{value}.gguf", {"w.weight": filled(value)}, {})
    return Choice(folder, ["m-1", "m-2.gguf"])


def revision(folder):
    as_cache_entry(model_of(folder / "0", 0), folder / "hub", "org/m")
    as_cache_entry(model_of(folder / "1", 1), folder / "hub", "org/m", "refs/pr/1", "c1")
    as_cache_entry(model_of(folder / "2", 2), folder / "hub", "org/m", "v2", "c2")
    return Choice(folder / "hub/models--org--m", ["refs/pr/1", "c2"])


def cache_dir(folder):
    for value in 1, 2:
        as_cache_entry(model_of(folder / str(value), value), folder / f"hub{value}", "org/m")
    return Choice("org/m", [folder / "hub1", folder / "hub2"])


def base(folder):
    bases = [write_model(folder / str(n), {"own": filled(0), "w.weight": filled(n)}) for n in (1, 2)]
    return Choice(model_of(folder / "m", 0, "own"), bases)


def adapter(folder):
    factors = [{"w.lora_A.weight": filled(1), "w.lora_B.weight": filled(value)} for value in (1, 2)]
    return Choice(model_of(folder / "m", 0), [write_peft(folder / str(n), each, r=2) for n, each in enumerate(factors)])


def mmproj(folder):
    """A projector changes only the checkpoint, so its refusal shows that it was looked at."""
    write_llama(folder)
    for name in "a", "b":
        write_gguf(folder / f"{name}.gguf", {"w": filled(1)}, {"general.architecture": "clip"})
    return Choice(folder / "m.gguf", [folder / "a.gguf", folder / "b.gguf"], "token_embd.weight", is_refused=True)


def built(label, values):
    def build(folder):
        model = all_builders()[label](folder, 32, 256, np.random.default_rng(0))
        return Choice(model.source, values, model.name)

    return build


SCENES: dict[str, Callable[[Path], Choice]] = {
    "variant": variant,
    "revision": revision,
    "cache_dir": cache_dir,
    "base": base,
    "adapter": adapter,
    "mmproj": mmproj,
    "layout": built("cellpose4", ["4:qmax:low", "4:qmax:high"]),
    "f8q8_divisor": built("uqff-f8q8", [416, 448]),
}


def test_the_table_is_the_one_that_users_see():
    message = run_qfs("info", "m", "-o", "nonsense", status=2).stderr
    assert re.findall(r"(\w+)=?(?:,| \(write)", message.partition("the options are")[2]) == list(TABLE)
    assert set(TABLE) - set(qfs.Options.__annotations__) == {"push", "nopush", "direct"}
    assert list(SCENES) == CHOICES


@pytest.mark.parametrize("read", FRONT_ENDS)
@pytest.mark.parametrize("option", CHOICES)
def test_a_choice_has_its_effect_or_is_refused(option, read, tmp_path):
    scene = SCENES[option](tmp_path)
    options = [f"{option}={value}" for value in scene.values]
    if scene.is_refused:
        with pytest.raises(Refused, match=option):
            read(scene.source, scene.tensor, options[:1])
    else:
        assert len({read(scene.source, scene.tensor, [each]) for each in options}) == 2

    if option == "adapter":
        assert read(scene.source, scene.tensor, [options[0], f"{options[1]}@-0.25"]) == filled(4).tobytes()
    elif read is through_python:
        with pytest.raises(qfs.MisuseError, match=option):
            qfs.open(scene.source, **{option: scene.values})
    else:
        with pytest.raises(Refused, match=f"{option}.*(twice|contradicts)"):
            read(scene.source, scene.tensor, options)
    result = run_qfs("compress", model_of(tmp_path / "plain", 1) / "model.safetensors", "-o", options[0], status=1)
    assert f"{option}=" in result.stderr


@pytest.mark.parametrize("read", FRONT_ENDS)
@pytest.mark.parametrize("option", ["variant=a", "revision=v2", "mmproj=absent", "base=absent", "adapter=absent"])
def test_a_choice_that_a_source_does_not_have_is_refused(option, read, tmp_path):
    with pytest.raises(Refused, match=option.partition("=")[0]):
        read(model_of(tmp_path, 1), "w.weight", [option])


@pytest.mark.parametrize("read", FRONT_ENDS)
def test_what_changes_no_value_is_accepted(read, tmp_path):
    options = ["revision=main", "cache_dir=absent", "f8q8_divisor=448", "simd=avx2", "simd=scalar"]
    assert read(model_of(tmp_path, 1), "w.weight", options) == filled(1).tobytes()


def test_the_same_choice_twice_is_one_but_for_an_adapter(tmp_path):
    scene = variant(tmp_path)
    assert through_command(scene.source, scene.tensor, ["variant=m-2"] * 2) == filled(2).tobytes()
    scene = adapter(tmp_path)
    assert through_command(scene.source, scene.tensor, [f"adapter={scene.values[0]}"] * 2) == filled(16).tobytes()
    assert np.array_equal(qfs.open(scene.source, adapter=scene.values[:1])[scene.tensor], filled(8))


def test_revisions(tmp_path):
    source = revision(tmp_path).source
    for name, value in (None, 0), ("main", 0), ("v2", 2), ("c2", 2), ("refs/pr/1", 1):
        assert qfs.open(source, revision=name)["w.weight"][0, 0] == value
    for name in "v3", "c", "../refs/v2":
        with pytest.raises(qfs.NotFoundError, match="revision="):
            qfs.open(source, revision=name)


def test_diff_needs_each_choice_to_apply_to_a_side(tmp_path):
    plain, entry = model_of(tmp_path / "plain", 2), revision(tmp_path).source
    (tmp_path / "g").mkdir()
    variants = variant(tmp_path / "g").source
    run_qfs("diff", plain, entry, "-o", "revision=v2")
    run_qfs("diff", variants / "m-2.gguf", variants, "-o", "variant=m-2")
    run_qfs("diff", variants / "m-2.gguf", variants / "m-2.gguf", "-o", "variant=m-2")
    for side, option in (plain, "revision=v2"), (plain, "variant=m-2"), (variants / "m-1.gguf", "variant=m-2"):
        assert option in run_qfs("diff", side, side, "-o", option, status=1).stderr


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    adapter(tmp_path)
    assert qfs.open("~/m", adapter="~/0")["w.weight"][0, 0] == 8
    assert through_command("~/m", "w.weight", ["adapter=~/0"]) == filled(8).tobytes()
    monkeypatch.chdir(tmp_path)
    model_of(tmp_path / "~/m", 5)
    assert os.path.isdir("~/m") and qfs.open("~/m")["w.weight"][0, 0] == 5
