"""The API that task code uses."""

from dagwire.values.wire_format import path_openers


def _open_received_path(url: str) -> object:
    from dagwire.runtime.api.storage import open_received_path

    return open_received_path(url)


path_openers.append(_open_received_path)
