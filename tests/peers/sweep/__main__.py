"""usage: python -m peers.sweep WORKSHOP RESULTS [MODEL_TYPE...]

Sweeps those model types, or all, and writes RESULTS/MODEL_TYPE.json for each."""

import sys
from pathlib import Path

from peers.sweep.originals import CLASS_NAMES
from peers.sweep.running import sweep

workshop, results, *model_types = sys.argv[1:]
sweep(Path(workshop), Path(results), model_types or sorted(CLASS_NAMES))
