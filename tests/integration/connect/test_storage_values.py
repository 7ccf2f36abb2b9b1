"""Preservation of a storage path's Connection between tasks."""

import copy
import json
from dataclasses import dataclass
from pathlib import Path

import pydantic
import pytest
from upath import UPath

from dagwire import InvalidValue, storage_path
from dagwire.testing import Kit
from dagwire.values.conversion.convert import convert_value
from dagwire.values.encoding.encode import encode_for_wire


@dataclass
class Export:
    path: UPath


class Manifest(pydantic.BaseModel):
    paths: list[UPath]


class Delivery(pydantic.BaseModel):
    manifest: Manifest


def read_path(path: UPath):
    return path.read_text()


def read_url(url: str):
    return storage_path(url).read_text()


def read_export(export: Export):
    return export.path.read_text()


def read_delivery(delivery: Delivery):
    return delivery.manifest.paths[0].read_text()


@pytest.mark.parametrize(
    ("wrap_path", "receiver"),
    [
        (lambda path: path, read_path),
        (lambda path: path, read_url),
        (str, read_url),
        (lambda path: f"{next(path.parent.iterdir())}", read_path),
        (Export, read_export),
        (lambda path: Delivery(manifest=Manifest(paths=[path])), read_delivery),
    ],
)
def test_downstream_task_reads_a_path_with_the_upstream_connection(s3, wrap_path, receiver):
    def write_file():
        path = storage_path(f"s3://{bucket}/in", "lake") / "a@b #1.txt"
        path.write_text("rows")
        return wrap_path(path)

    bucket, kit = s3.create_bucket(), Kit(connections={"lake": s3.connection})
    result = kit.call(write_file).value
    assert f"s3://lake@{bucket}/in/a@b #1.txt" in json.dumps(result)
    assert s3.connection["password"] not in json.dumps(result)
    assert kit.call(receiver, result).value == "rows"


def test_only_str_of_a_path_includes_the_conn_id(s3, tmp_path):
    def describe_path():
        path = storage_path(f"s3://lake@{bucket}/in/a.txt")
        path.write_text("rows")
        derived = [copy.copy(path), path.relative_to(path.parent), path.copy(tmp_path / "a.txt")]
        return [path.as_uri(), path.drive, *map(str, derived)]

    bucket = s3.create_bucket()
    expected = [f"s3://{bucket}/in/a.txt", bucket, f"s3://lake@{bucket}/in/a.txt", "a.txt", f"{tmp_path}/a.txt"]
    assert Kit(connections={"lake": s3.connection}).call(describe_path).value == expected


def test_path_conversion_that_drops_credentials_is_rejected():
    with pytest.raises(InvalidValue, match="with storage options"):
        encode_for_wire(UPath("s3://bucket/key", key="made-up", secret="made-up"), "result")
    with pytest.raises(InvalidValue, match=r"annotate it as `upath\.UPath`"):
        convert_value("s3://lake@bucket/key", Path, "argument")
