"""Tests of the redaction of credentials in an inline task's options."""

import pytest

from dagwire.airflow.inline.credentials import remove_credentials


def test_password_with_a_space_is_redacted():
    assert remove_credentials("https://ada:two words@host.invalid/simple") == "https://***@host.invalid/simple"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "a @ https://host.invalid/a.whl?token=abc; os_name == 'nt'",
            "a @ https://host.invalid/a.whl?***; os_name == 'nt'",
        ),
        ("https://host.invalid/s3cretT0ken/team/simple/", "https://host.invalid/***/team/simple/"),
        ("https://ada:a/b@host.invalid/simple", "https://***@host.invalid/simple"),
        ("https://host.invalid/0123456789abcdef/a.whl", "https://host.invalid/0123456789abcdef/a.whl"),
        ("git+ssh://git@host.invalid/a.git", "git+ssh://git@host.invalid/a.git"),
    ],
)
def test_only_the_secrets_of_a_url_are_redacted(text, expected):
    assert remove_credentials(text) == expected
