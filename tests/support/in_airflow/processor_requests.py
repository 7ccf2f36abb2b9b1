import json
import sys
import typing
from pathlib import Path

from airflow.dag_processing.processor import ToManagerMessage

Path(sys.argv[1]).write_text(json.dumps([message_type.__name__ for message_type in typing.get_args(ToManagerMessage)]))
