"""Fuzzes each parser through open and decode, under ASan and UBSan, from seeds that the tests' builders make.
Each core runs one target at a time."""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from fuzz.seeds import JSON_SEEDS, WORDS, bundle, make_seeds  # noqa: E402
from support.mounting import REPOSITORY  # noqa: E402

BUILD = REPOSITORY / "build-fuzz"
# The target that each folder of wanted/ seeds.
WANTED = {
    **{
        name: name
        for name in ("gguf-checkpoint", "modelopt", "torchao", "quanto", "quark", "comfyui", "nunchaku", "onnx")
    },
    **dict.fromkeys(["peft", "mlx-lora", "gguf-lora"], "adapters"),
    **dict.fromkeys(["hqq", "aqlm", "bitnet", "marlin", "awq-gemv", "sparse-bitmask", "fbgemm_fp8"], "more-hf"),
    **{"exl2": "exllama", "exl3": "exllama", "ik-gguf": "gguf", "pytorch": "pickle"},
}


def build():
    flags = ["-Dfuzzer=true", "-Db_sanitize=address,undefined", "-Db_lundef=false", "-Doptimization=1"]
    if not (BUILD / "build.ninja").exists():
        subprocess.run(["meson", "setup", BUILD, REPOSITORY, *flags], env=os.environ | {"CC": "clang"}, check=True)
    subprocess.run(["ninja", "-C", BUILD], check=True, stdout=subprocess.DEVNULL)


def case_seeds(folder):
    """Conformance cases, under the names of their formats."""
    for case in sorted(folder.glob("*/*/case.json")):
        description = json.loads(case.read_text())
        yield case.parent.parent.name, bundle(case.parent / description["source"], description["options"])


def wanted_seeds(folder):
    """Cases whose options name files of their own."""
    for name, target in WANTED.items():
        for case in sorted(folder.glob(f"{name}/*/case.json")):
            description = json.loads(case.read_text())
            options = [option.format(case=case.parent) for option in description["options"]]
            yield target, bundle(case.parent / description["source"], options, folder=case.parent)


def fuzz(target, seeds, limit):
    corpus = BUILD / "corpus" / target
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds):
        (corpus / f"seed-{number}").write_bytes(seed)
    with tempfile.TemporaryDirectory(dir="/dev/shm") as scratch:
        words = Path(scratch) / "words"
        words.write_text("".join('"' + "".join(f"\\x{byte:02x}" for byte in word) + '"\n' for word in WORDS))
        (Path(scratch) / "model").mkdir()
        command = [
            BUILD / "tests/fuzz" / ("fuzz-json" if target == "json" else "fuzz-model"),
            corpus,
            *limit,
            f"-dict={words}",
        ]
        command += ["-timeout=30", "-rss_limit_mb=2500", "-close_fd_mask=2", f"-artifact_prefix={BUILD}/{target}-"]
        environment = os.environ | {"QFS_FUZZ_FOLDER": f"{scratch}/model", "TMPDIR": scratch}
        with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True, errors="replace") as process:
            log = process.stderr.read()
            _, status, usage = os.wait4(process.pid, 0)
    cpu = usage.ru_utime + usage.ru_stime
    if status:
        print(f"{target}: FAILED after {cpu:.0f} s of CPU\n{log[-6000:]}", flush=True)
        return False
    runs, edges = re.search(r"#(\d+)\s+DONE\s+cov: (\d+)", log).groups()
    seconds = re.search(r"runs in (\d+) second", log)[1]
    print(f"{target}: {runs} inputs, {edges} edges, {seconds} s, {cpu:.0f} s of CPU", flush=True)
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", help="default: all")
    parser.add_argument("--seconds", type=int, help="for each target; default: a short run with a fixed seed")
    parser.add_argument("--cases", type=Path, help="a folder of conformance cases, as further seeds")
    arguments = parser.parse_args()

    build()
    seeds = {"json": JSON_SEEDS}
    with tempfile.TemporaryDirectory() as scratch:
        for target, seed in make_seeds(Path(scratch), np.random.default_rng(0)):
            seeds.setdefault(target, []).append(seed)
    for target, seed in case_seeds(arguments.cases) if arguments.cases else ():
        seeds.get(target, []).append(seed)
    for target, seed in wanted_seeds(arguments.cases.parent / "wanted") if arguments.cases else ():
        seeds.setdefault(target, []).append(seed)
    limit = [f"-max_total_time={arguments.seconds}"] if arguments.seconds else ["-runs=1000", "-seed=1"]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(lambda target: fuzz(target, seeds[target], limit), arguments.targets or seeds))
    print(f"fuzz: {sum(results)} passed, {results.count(False)} failed")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
