"""The patterns that a Connection's URL adds to those of its password."""

from urllib.parse import quote

import pytest

from dagwire.values.connection import Connection, attach_mask_callback
from dagwire.values.masking import Masker

TOKEN = "made0up0token0as0the0login"


def build_masked_url(login, password):
    """Return the URL for `login` and `password`, its masker, and the forms that the URL added."""
    masker, added_forms = Masker(), []
    masker.add_secrets(masker.derive_new_forms([password]))

    def mask_secrets(secrets):
        added_forms.extend(masker.derive_new_forms(secrets))
        masker.add_secrets(added_forms)

    connection = Connection("c", "postgres", "db.invalid", login=login, password=password)
    return attach_mask_callback(connection, mask_secrets).dsn(), masker, added_forms


@pytest.mark.parametrize(("password", "expected"), [("made-up", []), ("made/up", ["made%252Fup"])])
def test_url_adds_only_the_new_forms_of_the_password(password, expected):
    assert build_masked_url("etl", password)[2] == expected


@pytest.mark.parametrize(
    ("login", "password", "expected"),
    [("etl", "made/up", "etl:***"), ("etl", "x/y", "***"), ("etl", "airflow", "***"), (TOKEN, "made/up", "***")],
)
def test_password_is_masked_in_the_url_and_in_the_quoted_url(login, password, expected):
    url, masker, _ = build_masked_url(login, password)
    assert masker.redact_text(url) == f"postgresql://{expected}@db.invalid"
    assert masker.redact_text(quote(url)) == quote(f"postgresql://{expected}@db.invalid", safe="/*")
