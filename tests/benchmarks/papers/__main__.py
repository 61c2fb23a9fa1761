"""Print each paper's method beside our default, as the docs' Results sections hold them."""

import os
from pathlib import Path

from tests.benchmarks.papers import aps, methane, sensors

for model in (methane, aps, sensors):
    print(
        f"# docs/{model.__name__.rpartition('.')[2]}.md\n\n{model.results(Path(os.environ.get('ROADWATCH_DATA', 'data')))}\n",
        flush=True,
    )
