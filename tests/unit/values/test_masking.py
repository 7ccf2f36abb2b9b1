import json
import reprlib

import pytest

from dagwire import settings
from dagwire.values.masking import Masker, format_excerpt, is_sensitive


def create_masker(*secrets):
    masker = Masker()
    masker.add_secrets(masker.derive_new_forms(list(secrets)))
    return masker


@pytest.fixture
def settings_override(monkeypatch):
    def override_settings(**options):
        for name, value in options.items():
            monkeypatch.setenv(f"AIRFLOW__{getattr(settings.Settings, name).section}__{name}".upper(), value)
        return settings.override_settings(settings.Settings())

    return override_settings


def test_masking_uses_the_configured_sensitive_names_and_minimum_length(settings_override):
    names = ["crm_pin_code", "crmPinCode", "PIN-CODE", "user_ssn", "class_name", "pin", "api_key"]
    with settings_override(sensitive_var_conn_names="pin_code, ssn", min_length_masked_secret="3"):
        assert [is_sensitive(name) for name in names] == [True, True, True, True, False, False, True]
        assert create_masker("4711", "ab").redact_text("4711 ab") == "*** ab"
    with settings_override(hide_sensitive_var_conn_fields="False", min_length_masked_secret="9"):
        assert not any(map(is_sensitive, names))
        assert not create_masker("hun/er22").has_secrets


def test_adapter_is_applied_and_missing_adapter_masks_every_string(settings_override):
    with settings_override(secret_mask_adapter="html.escape"):
        assert create_masker("a<b>cd").redact_data({"x": "a&lt;b&gt;cd!"}) == {"x": "***!"}
    with settings_override(secret_mask_adapter="only_on_the_worker.adapt"):
        assert create_masker("a<b>cd").redact_data({"x": ["YTxiPmNk", 1]}) == {"x": ["***", 1]}


def test_overlapping_secrets_are_fully_masked():
    assert create_masker("abcdef", "defghi", "xyxyx").redact_text("abcdefghi, xyxyxyx, abcdef") == "***, ***, ***"


@pytest.mark.parametrize(
    "inner_escape", [repr, json.dumps, lambda text: repr(text.encode()), lambda text: repr(f'"{text}')]
)
@pytest.mark.parametrize("outer_escape", [str, repr, json.dumps, lambda text: json.dumps(text, ensure_ascii=False)])
def test_doubly_escaped_secret_is_masked(inner_escape, outer_escape):
    secret = "pass'w\\örd"
    assert "pass" not in create_masker(secret).redact_text(outer_escape(inner_escape(secret)))


def test_truncated_secret_is_masked():
    secret = "correct-horse-battery-staple-and-more"
    masker = create_masker(secret)
    assert format_excerpt(["key", secret], 14) == "['key', '***']"
    assert masker.redact_text(reprlib.repr(secret)) == "'***...***'"
    assert masker.redact_text(f"{secret[:20]!r}+17 corr...") == "'***'+17 corr..."


def test_masking_preserves_envelopes_and_key_uniqueness():
    masker = create_masker("tuple", "value", "2026-03-04", "secret-1", "secret-2")
    day = {"__classname__": "datetime.date", "__version__": 2, "__data__": "2026-03-04"}
    pair = {"__classname__": "builtins.tuple", "__version__": 1, "__data__": [day, "value"]}
    assert masker.redact_leaves({"value": pair}) == {"value": pair | {"__data__": [day, "***"]}}
    assert masker.redact_data({"value": {"secret-1": 1, "secret-2": 2}}) == {"value": {"***": 1, "*** (2)": 2}}


def test_secret_truncated_without_an_ellipsis_is_masked():
    secret, masker = "".join(map(str, range(150))), Masker()
    masker.add_secrets(masker.derive_new_forms([secret]))
    assert masker.redact_text(f"bad: {secret!r:.60} here") == "bad: '*** here"
