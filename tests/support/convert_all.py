"""usage: convert_all.py LLAMA_CPP JOBS.json

Runs llama.cpp's converter once for each list of arguments, in one process and without a vocabulary."""

import inspect
import json
import sys
import traceback
from pathlib import Path


def describe_vocabulary(model):
    """Only its kind, which tells RoBERTa from BERT."""
    kinds = {"roberta": "gpt2", "xlm-roberta": "t5"}
    model.gguf_writer.add_tokenizer_model(kinds.get(model.hparams.get("model_type"), "none"))
    model.vocab_size = model.hparams["vocab_size"]


def import_converter(source):
    """The converter's module, changed so that it writes no vocabulary. It brings its own `gguf` package."""
    sys.path[:0] = [str(source), f"{source}/gguf-py"]
    import convert_hf_to_gguf as converter

    def get_model_class(*arguments, choose=converter.get_model_class, **options):
        chosen = choose(*arguments, **options)
        # Mistral 3's class hands its work to one of those that it contains.
        for each in chosen, *filter(inspect.isclass, vars(chosen).values()):
            each.set_vocab = describe_vocabulary
        return chosen

    converter.get_model_class = get_model_class
    return converter


def main(source, jobs):
    converter = import_converter(source)
    names = converter.gguf.TensorNameMap
    usual_names = dict(names.block_mappings_cfg)
    for arguments in json.loads(Path(jobs).read_text()):
        # The converter leaves an architecture's own tensor names in the table that all share.
        names.block_mappings_cfg = dict(usual_names)
        sys.argv[1:] = arguments
        try:
            converter.main()
        except (Exception, SystemExit):
            Path(arguments[0], "error.txt").write_text(traceback.format_exc())


if __name__ == "__main__":
    main(*sys.argv[1:])
