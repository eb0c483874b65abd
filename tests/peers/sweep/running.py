"""Sweeps many model types. The libraries take longer to import than a model takes to sweep, so they are imported once,
and each type gets a fork."""

import gc
import hashlib
import importlib.metadata
import json
import logging
import multiprocessing
import multiprocessing.connection
import os
import tempfile
import warnings
from pathlib import Path

import torch
import transformers

from peers.sweep.cases import Case, sweep_type
from peers.sweep.writers import all_writers
from support import llama_cpp

LIBRARIES = "torch", "transformers", "mlx", "mlx-lm", "mlx-vlm", "bitsandbytes"
RECIPES = "sizes.py", "originals.py", "settings.py", "published_for_llama_cpp.py", "published_for_mlx.py", "writers.py"


def cache_folder(workshop):
    """Its name changes with anything that the cached files depend on."""
    versions = [llama_cpp.VERSION, *map(importlib.metadata.version, LIBRARIES)]
    recipes = [Path(__file__).with_name(name).read_text() for name in RECIPES]
    return workshop / f"sweep-{hashlib.sha256(repr(versions + recipes).encode()).hexdigest()[:12]}"


def sweep_to_file(model_type, cache, writers, results):
    found = sweep_type(model_type, cache / model_type, writers)
    (results / f"{model_type}.json").write_text(json.dumps([each._asdict() for each in found], indent=1))


def fork_each(function, jobs):
    """A fork that crashes costs only its own job."""
    running = {}
    for arguments in jobs:
        if len(running) == len(os.sched_getaffinity(0)):
            running.pop(multiprocessing.connection.wait(running)[0]).join()
        process = multiprocessing.get_context("fork").Process(target=function, args=arguments)
        process.start()
        running[process.sentinel] = process
    for process in running.values():
        process.join()


def warm_up(writers, scratch):
    """The libraries import most of their modules on first use. MLX is left out, since a fork would lose its threads."""
    case = Case(scratch, "llama", {})
    for name in "gguf", "nf4":
        case.written(name, writers[name])
    case.original_logits()


def sweep(workshop, results, model_types):
    """Writes MODEL_TYPE.json for each in the folder `results`."""
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as scratch:
        writers = all_writers(llama_cpp.fetch_source(workshop), Path(scratch))
        warm_up(writers, Path(scratch))
        cache = cache_folder(workshop)
        # Otherwise each fork's collector would touch, and so copy, every page of the libraries.
        gc.freeze()
        fork_each(sweep_to_file, [(name, cache, writers, results) for name in model_types])
