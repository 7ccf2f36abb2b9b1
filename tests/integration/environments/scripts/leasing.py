import os
import sys
import time
import zipfile
from pathlib import Path

from dagwire.environments.environment import lease_environment
from dagwire.environments.spec import EnvironmentSpec


def lease_and_report(fields):
    print(lease_environment(EnvironmentSpec(**fields), print).python)


def list_ready_imports(fields):
    lease_environment(EnvironmentSpec(**fields), print)
    print(*[name for name in ("subprocess", "uv", "dagwire.pack", "tomllib") if name in sys.modules])


def define_backend(pid_path):
    def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
        if pid_path and os.environ.get("BLOCK_BUILD"):
            Path(pid_path + ".new").write_text(f"{os.getpid()} {os.getppid()}")
            os.rename(pid_path + ".new", pid_path)
            time.sleep(60)
        name = "zqlocal-1-py3-none-any.whl"
        with zipfile.ZipFile(f"{wheel_directory}/{name}", "w") as archive:
            archive.write("zqlocal.py")
            archive.writestr("zqlocal-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: zqlocal\nVersion: 1\n")
            archive.writestr("zqlocal-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
            archive.writestr("zqlocal-1.dist-info/RECORD", "")
        return name
