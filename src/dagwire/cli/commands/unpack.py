import os
import subprocess
import sys
from pathlib import Path

import click

from dagwire.cli.common import EXISTING_FILE


@click.command("unpack")
@click.argument("file", type=EXISTING_FILE)
def unpack_bundle(file: Path) -> None:
    """Unpack and compile a packed FILE's dependencies into DAGWIRE_CACHE, when an image is built.

    If the command runs as root, every user can read the cache.
    """
    from dagwire.host.bundle_file import BundleFile
    from dagwire.host.bundle_metadata import read_bundle

    if file.suffix == ".py":
        raise click.ClickException(f"{file} is a script. Pack it first, and unpack the file that `dagwire pack` writes")
    bundle = read_bundle(file)
    if not bundle.intact:
        raise click.ClickException(f"{file} is damaged: its checksums do not match. Pack or copy it again")
    if "cache.image" not in bundle.config["parts"]:
        raise click.ClickException(f"{file} was packed by an older dagwire, and cannot use such a cache. Pack it again")
    # The bundle's launcher extracts the files, since the same launcher later reads the cache.
    launch_spec = BundleFile(str(file)).build_launch_spec(os.environ)
    process = subprocess.run(
        [*launch_spec.command, "--unpack"],
        env=launch_spec.environment,
        pass_fds=launch_spec.inherited_descriptors,
        stdin=subprocess.DEVNULL,
        check=False,
    )
    sys.exit(1 if process.returncode else 0)
