import os
import re
import subprocess
import sys
from pathlib import Path

from harness.airflow import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("protocol/*.md"))]
PATH_WITH_DAGWIRE = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


def extract_code_blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)\n```$", page.read_text(), re.MULTILINE | re.DOTALL)


def run_shell(script, directory):
    options = {
        "cwd": directory,
        "env": os.environ | PATH_WITH_DAGWIRE,
        "input": "",
        "capture_output": True,
        "text": True,
    }
    process = subprocess.run(["sh", "-ec", script], check=False, **options)
    assert process.returncode == 0, script + process.stdout + process.stderr
