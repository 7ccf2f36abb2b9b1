"""Credential detection: a file with a literal credential is packed only if `include` lists the file."""

import json

import pytest

from dagwire.pack.errors import PackError
from dagwire.pack.files.credentials import MAX_SCANNED_BYTES, find_credential
from tests.support.cli import run_cli
from tests.support.packed import run_code
from tests.support.packing import list_project_files, pack_project
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)
PROFILE = "shop:\n  outputs:\n    prod:\n      host: db.test\n      user: etl\n      password: {}\n"
EXPORT = {"api": {"conn_type": "http", "login": None, "password": None, "extra": json.dumps({"api_key": "madeup"})}}
CREDENTIALS = [
    ("profiles.yml", PROFILE.format("hunter")),
    ("profiles.yml", PROFILE.format("'p@ss #word'  # rotated in May")),
    ("profiles.yml", PROFILE.format("correct horse battery")),
    ("profiles.yml", PROFILE.format("Sunshine")),
    ("profiles.yml", PROFILE.format("482913")),
    ("profiles.yml", PROFILE.format("$uperS3cret")),
    ("profiles.yml", PROFILE.format(">-\n        hunter")),
    ("profiles.yml", PROFILE.format("hunter").replace("password", "pass")),
    ("profiles.yml", "prod: {user: etl, password: hunter, port: 5}"),
    ("profiles.yml.j2", "user: {{ user }}\npassword: hunter"),
    ("profiles.yml", "token: made-up-value-for-a-test"),
    ("pod.yaml", "env:\n  - name: DB_PASSWORD\n    value: hunter\n"),
    ("task.json", '[{"name": "DB_PASSWORD", "value": "hunter"}]'),
    ("connections_prod.json", '{"db": {"conn_type": "postgres", "password": "hunter"}}'),
    ("export.json", json.dumps(EXPORT, indent=2)),
    ("export.yaml", 'db:\n  extra: \'{"private_key_passphrase": "hunter"}\''),
    ("export.json", '{"sf": "snowflake://etl@/db?account=a&password=hunter&role=r"}'),
    ("appsettings.json", '{"Db": "Server=db.test;Uid=etl;Pwd=hunter;Encrypt=yes"}'),
    ("azure.json", '{"clientSecret": "madeup~value"}'),
    ("headers.json", '{"Authorization": "Bearer m4deupvalue"}'),
    ("settings.toml", '[api]\napi-key = "madeup"'),
    ("settings.toml", '[db]\npassword = """hunter"""'),
    ("database.ini", "[postgresql]\nPassword=!hunter"),
    ("aws.cfg", "aws_secret_access_key = Made/Up+Value0"),
    ("application.properties", "spring.datasource.password=hunter"),
    ("kafka.properties", 'sasl.jaas.config=PlainLoginModule required username="etl" password="hunter";'),
    ("spark-defaults.conf", "spark.hadoop.fs.s3a.secret.key   MadeUpValue0"),
    ("core-site.xml", "<name>fs.s3a.secret.key</name>\n<value>madeup</value>"),
    ("settings.xml", "<server><password>hunter</password></server>"),
    ("load.sh", "export PGPASSWORD=hunter\npsql"),
    ("my.cnf", "url = mysql://etl:hunter@db.test/shop"),
    ("token.txt", "madeupvalue\n"),
    ("conf/github_token", "# expires in May\nm4deupvalue"),
    ("api_key_prod.txt", "m4deupvalue"),
    ("secrets/warehouse", "hunter"),
    ("accessKeys.csv", "Access key ID,Secret access key\nAKIA" + "MADEUP23" * 2 + ",x"),
    ("client.py", 'TOKEN = "ghp_' + "MadeUp" * 6 + '"'),
    ("locales/de.json", '{"password": "Passwort", "api_key": "m4deupvalue"}'),
    ("profiles.yml.qa", "password: hunter"),
    ("profiles.yml", "password: &shared hunter"),
    ("profiles.yml", "password_prod: hunter"),
    ("profiles.yml", "db_pw: hunter"),
    ("azure.yml", "account_key: MadeUpValue0MadeUpValue0"),
    ("azure.yml", "url: https://blob.test/c?sv=2022-11-02&sig=" + "MadeUp0" * 6 + "a%3D"),
    ("oracle.yml", "url: jdbc:oracle:thin:etl/hunter@db.test:1521/shop"),
    ("connections.jsonl", '{"password": "hunter"}'),
    ("connections.csv", "conn_id,host,password\nlocal,db.test,\nprod,db.test,hunter"),
    ("main.tf", 'password = "hunter"'),
    ("Dockerfile", "ENV DB_PASSWORD hunter22"),
    ("Makefile", "DB_PASSWORD ?= hunter"),
    ("load.ps1", '$env:DB_PASSWORD = "hunter"'),
    ("load.sh", "cd sql && PGPASSWORD=hunter psql"),
    ("load.sh", "docker run -e DB_PASSWORD=hunter loader"),
    ("load.sh", "curl -H 'Authorization: Bearer m4deupvalue' $URL"),
    ("setup.sql", "CREATE USER etl WITH PASSWORD 'hunter22';"),
    ("explore.ipynb", json.dumps({"source": ['connect(password="hunter22")']})),
    ("README.md", "psql postgresql://etl:hunter22@db.test/shop"),
    ("client.py", 'TOKEN = "hf_' + "MadeUpValueForTst" * 2 + '"'),
]
REFERENCES = [
    "\"{{ env_var('DBT_PASSWORD') }}\"",
    "{{ env_var('DBT_PASSWORD', 'x1') }}",
    "env_var('DBT_PASSWORD')",
    "${DB_PASSWORD}",
    "${oc.env:DB_PASSWORD}",
    "$DB_PASSWORD",
    "'%(db_password)s'",
    "'{password}'",
    "!ENV DB_PASSWORD",
    "*shared_password",
    "DB_PASSWORD",
    "ENC[AES256_GCM,data:bWFkZXVw]",
    "op://vault/db/password",
    "/run/secrets/db",
    "<your password>",
    "CHANGE_ME",
    "'********'",
    "''",
    "null",
    "# set by the worker",
    "\n      port: 5432",
]
CREDENTIAL_FREE_FILES = [
    *(("profiles.yml", PROFILE.format(reference)) for reference in REFERENCES),
    ("user.json", '{"$schema": "https://json-schema.org/draft-07/schema", "examples": [{"password": "hunter22"}]}'),
    ("fields.json", '{"password": {"type": "string"}, "api_key": "string", "required": ["password"]}'),
    ("api.yaml", "openapi: 3.1.0\nexample:\n  password: hunter22"),
    ("schema.yml", "columns:\n  - name: password\n    description: The password: hashed"),
    ("settings.yml", "password_min_length: 12\nrequire_password: true\npassword_file: pw\nprimary_key: id2\nbypass: a"),
    ("settings.yml", "# password: hunter\nfirst_pass: mean\nmax_token: 4096\nsecret: warehouse"),
    ("settings.example.toml", 'password = "secret"'),
    ("labels.json", '{"password": "Password", "forgotPassword": "Forgot it?", "confirm_password": "Contraseña"}'),
    ("i18n/fr.json", '{"host": "Hôte", "password": "Mot de passe"}'),
    ("messages_it.properties", "host=Host\npassword=password"),
    ("tokenizer.json", '{"unk_token": "[UNK]", "eos_token": "<|end|>", "vocab": {"password": 20786, "token": 1}}'),
    ("page.json", '{"next_page_token": "Cg0KC2FiYzEyMw", "token": "word"}'),
    ("notes.txt", "Ask for the password: somebody knows.\nPassword: see the vault"),
    ("tokens.txt", "alpha\nbeta\n"),
    ("version.txt", "1.2.3-beta"),
    ("token.txt", "${API_TOKEN}"),
    ("alembic.ini", "sqlalchemy.url = postgresql://etl:%(DB_PASSWORD)s@db.test/shop"),
    ("load.sh", 'PGPASSWORD="$1" psql\nTOKEN=$(cat token)\nexport API_KEY="${KEY}"'),
    ("client.py", "password = read_password()\nconnect(password=password, token='abc12345')"),
    ("query.sql", "select password from users where token = 'abc12345'"),
    ("docs.md", "AKIAIOSFODNN7EXAMPLE\npassword: hunter"),
    ("README.md", "psql postgresql://user:password@localhost/shop"),
    (
        "dbt_project.yml",
        "+column_types:\n  account_key: bigint\n  api_key: varchar2(64)\n  password: VARCHAR(9) NOT NULL",
    ),
    ("accounts.json", '[{"account_key": "ACC00123", "subscription_key": "SubscriptionKey"}]'),
    ("columns.yml", "rename:\n  api_key: api_key\nmask:\n  password: sha256"),
    ("settings.yml", "private_key: keys/snowflake_rsa\nsecond_pass: stage2_model\nimage: docker://python:3@sha256:ab"),
    ("pyproject.toml", '[project.scripts]\nreset-password = "shop.cli:reset"'),
    ("package.json", '{"generate-password": "^1.7.0"}'),
    ("requirements/base.txt", "onepassword==1.2.3"),
    ("alembic.ini", "sqlalchemy.url = driver://user:pass@localhost/dbname"),
    ("load.sh", 'DB_PASSWORD=$DbPassword\nOLD_PWD=$PWD/sql\necho "Password: missing"'),
    ("cache_key.txt", "v2024-01"),
    ("users.csv", "id,password\n1,hunter22"),
]


@pytest.mark.parametrize(("name", "text"), CREDENTIALS)
def test_a_literal_credential_is_detected_in_every_encoding(tmp_path, name, text):
    for encoding, newline in [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("cp1252", "\r")]:
        (tmp_path / "file").write_text(text, encoding=encoding, newline=newline)
        assert find_credential(f"données/{name}", tmp_path / "file"), encoding


@pytest.mark.parametrize(("name", "text"), CREDENTIAL_FREE_FILES)
def test_references_and_non_secret_values_are_not_detected_as_credentials(tmp_path, name, text):
    for newline in ("\n", "\r\n"):
        (tmp_path / "file").write_text(text, encoding="utf-8", newline=newline)
        assert find_credential(name, tmp_path / "file") is None


def test_only_the_start_of_a_large_file_is_scanned(tmp_path):
    padding = "\n" * MAX_SCANNED_BYTES
    (tmp_path / "early").write_text("password: hunter" + padding)
    (tmp_path / "late").write_text(padding + "password: hunter")
    assert find_credential("a.yml", tmp_path / "early")
    assert not find_credential("a.yml", tmp_path / "late")


def test_pack_reports_each_credential_file_and_suggests_valid_patterns(project_factory, tmp_path):
    files = {"dbt/profiles.yml": PROFILE.format("hunter22"), "[é]/token.txt": "hunter22"}
    development_files = dict.fromkeys(["docker-compose.yml", "tests/db.yml"], "password: hunter22")
    directory = project_factory(files | development_files)
    failed_process = run_cli("pack", "app.py", "-o", tmp_path / "out", cwd=directory)
    assert failed_process.returncode == 1
    assert not (tmp_path / "out").exists()
    assert "dbt/profiles.yml holds a literal password on line 6" in failed_process.stderr
    assert "hunter22" not in failed_process.stdout + failed_process.stderr
    token_pattern, profile_pattern = json.loads(failed_process.stderr.rpartition("the bundle: ")[2])

    (directory / "pyproject.toml").write_text(f"[tool.dagwire]\ninclude = ['dbt/']\nexclude = ['{token_pattern}']")
    with pytest.raises(PackError, match=r"profiles\.yml holds"):
        pack_project(directory)

    settings = f"[tool.dagwire]\ninclude = ['{profile_pattern}']\nexclude = ['{token_pattern}']"
    (directory / "pyproject.toml").write_text(settings)
    output = run_cli("pack", "app.py", "-o", tmp_path / "out", cwd=directory).stdout
    assert "Left out as secrets: docker-compose.yml, tests/db.yml (" in output
    assert sorted(list_project_files(tmp_path / "out")) == ["app.py", "dbt/profiles.yml", "pyproject.toml"]
    code = SCRIPTS.read_dbt_profile()
    assert run_code(tmp_path / "out", code).result == files["dbt/profiles.yml"]
