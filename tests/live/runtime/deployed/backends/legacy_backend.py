"""An XCom backend that overrides only `serialize_value`. It records how the process that runs it was started."""

import sys

from airflow.sdk.bases.xcom import BaseXCom


class LegacyBackend(BaseXCom):
    @staticmethod
    def serialize_value(value, **_):
        return {"value": value, "is_new_interpreter": sys.argv == ["-c"]}
