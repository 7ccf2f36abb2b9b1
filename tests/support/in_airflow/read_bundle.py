import json
import sys
from pathlib import Path

from airflow.sdk.coordinators.executable._bundle_reader import read_bundle_source
from airflow.sdk.coordinators.executable.coordinator import _read_bundle_metadata

bundle = Path(json.load(sys.stdin))
sources = {dag_id: read_bundle_source(bundle, dag_id) for dag_id in _read_bundle_metadata(bundle)["dags"]}
Path(sys.argv[1]).write_text(json.dumps(sources))
