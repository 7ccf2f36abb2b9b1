import json
import subprocess

from dagwire import Bundle, TaskHandler, get_client


def serve_failing_bundle():
    class OnlyInBundle(KeyError, OSError):
        def __init__(self, *, code):
            self.code = code

        def __str__(self):
            return f"code {self.code}"

    class NotImportedYet(Exception):
        __module__ = "not_imported_yet"

    class TaskDeferred(Exception):
        __module__ = "airflow.made_up"

    class UnprintableError(ValueError):
        def __str__(self):
            raise TypeError

    def validate_integer():
        import pydantic

        pydantic.TypeAdapter(int).validate_python("x")

    def raise_with_secret():
        get_client().mask_secret("made-up-secret")
        error = ValueError("login made-up-secret failed")
        error.options = {"password": "other-value"}
        error.token, error.url = "other-value", "https://made-up-secret@host"
        raise error from KeyError("made-up-secret")

    def raise_error(error):
        raise error

    CASES = {
        "file": lambda: open("/absent"),  # noqa: SIM115
        "json": lambda: json.loads("{"),
        "process": lambda: subprocess.run(["false"], check=True),
        "unicode": lambda: b"\xff".decode(),
        "pydantic": validate_integer,
        "subclass": lambda: raise_error(OnlyInBundle(code=7)),
        "late": lambda: raise_error(NotImportedYet("later")),
        "control flow": lambda: raise_error(TaskDeferred()),
        "unprintable": lambda: raise_error(UnprintableError()),
        "secret": raise_with_secret,
    }

    def raise_all_errors():
        errors = []
        for case in CASES.values():
            try:
                case()
            except Exception as error:
                errors.append(error)
        raise ExceptionGroup("all", errors)

    bundle = Bundle()
    bundle.register(TaskHandler("d", "t", raise_all_errors))
    bundle.serve()
