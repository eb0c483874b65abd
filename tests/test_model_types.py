"""The manual's table of model types is true, and every mapping for MLX has evidence."""

import re

from support import model_types
from support.mounting import REPOSITORY


def test_the_table_in_the_manual_is_the_registrys():
    section = (REPOSITORY / "docs/formats.md").read_text().partition(model_types.HEADER[0])[2].partition("\n\n")[0]
    assert section.splitlines()[1:] == model_types.table()[1:], "see support/model_types.py"


def test_the_sweep_compares_each_type_that_has_a_mapping_for_mlx():
    mapped = {model_type for model_type, row in model_types.registry_rows().items() if re.search(r"\.mlx\b", row)}
    swept = {model_type for model_type, writers in model_types.served().items() if writers & {"mlx", "mlx-vlm"}}
    # The sweep wraps Gemma 3n's language model, since transformers has no small tower for it.
    assert mapped == swept - {"gemma3n_text"} | {"gemma3n"}
