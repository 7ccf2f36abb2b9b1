import json
import random
import re
from unittest import mock


def compare_maskers():
    from airflow.sdk._shared.secrets_masker import SecretsMasker, _secrets_masker, mask_secret, redact

    from dagwire.airflow.adapter.masker import register_secrets_incrementally
    from dagwire.airflow.relay.server import Relay
    from dagwire.protocol.data import MaskSecret
    from dagwire.protocol.message import encode_request
    from dagwire.values.encoding.encode import encode_raw

    masker, reference = _secrets_masker(), SecretsMasker()
    masker.reset_masker()
    masker.sensitive_variables_fields = reference.sensitive_variables_fields = ["token"]
    masker.secret_mask_adapter = reference.secret_mask_adapter = str.upper
    generator = random.Random(0)
    report = {"actual": [], "expected": []}
    for _ in range(40):
        secret = "".join(generator.choices("abcdefgh\\.|*( é\n", k=12))
        value = generator.choice([secret, [secret], {"token": secret}, {"region": secret}])
        with register_secrets_incrementally():
            mask_secret(value)
        reference.add_mask(value)
        text = f"<{secret}> <{secret.upper()}> <{secret[:-1]}>"
        report["actual"].append(redact(text))
        report["expected"].append(reference.redact(text))

    with register_secrets_incrementally():
        mask_secret("registered-by-dagwire")
    mask_secret("registered-by-airflow")
    report["after_airflow_registration"] = redact("registered-by-airflow registered-by-dagwire")
    report["is_restored"] = "add_mask" not in vars(masker)

    masker.reset_masker()
    masker.secret_mask_adapter = None
    secrets = [f"made{number:04}" for number in range(100)]
    with mock.patch.object(re, "compile", wraps=re.compile) as compile_pattern:
        for values in (secrets[:50], *secrets[50:], "made0000longer"):
            Relay().handle_request(encode_request(MaskSecret(encode_raw(values, "a secret"))))
    patterns = [call.args[0] for call in compile_pattern.call_args_list]
    report["compiled_secret_count"] = sum(pattern.count("made0") for pattern in patterns if isinstance(pattern, str))
    report["relayed"] = redact("made0001 made0099 made0000longer made0100")
    print(json.dumps(report))
