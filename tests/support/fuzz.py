"""`make fuzz`: run atheris on each parser. Crashing inputs are saved under build/fuzz."""

import subprocess
import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["dagwire", "zipfile", "urllib"]):
    from tests.support.parsers import FUZZ_TARGETS

seconds, *parser_names = sys.argv[1:]
if not parser_names:
    sys.exit(max(subprocess.call([sys.executable, "-m", __spec__.name, seconds, name]) for name in FUZZ_TARGETS))
parser, seeds = FUZZ_TARGETS[parser_names[0]]
corpus = Path("build/fuzz", parser_names[0])
corpus.mkdir(parents=True, exist_ok=True)
for index, seed in enumerate(seeds):
    (corpus / f"seed{index}").write_bytes(seed)
options = [
    f"-max_total_time={seconds}",
    "-timeout=10",
    "-rss_limit_mb=1024",
    f"-artifact_prefix={corpus}-",
    "-verbosity=0",
]
atheris.Setup([sys.argv[0], *options, "-print_final_stats=1", str(corpus)], parser)
atheris.Fuzz()
