"""Airflow's exceptions, which moved into its SDK in 3.2."""

from importlib import import_module

from airflow.sdk import exceptions as sdk

_exceptions_module = sdk if hasattr(sdk, "AirflowSkipException") else import_module("airflow.exceptions")

AirflowException: type[Exception] = _exceptions_module.AirflowException
AirflowFailException: type[Exception] = _exceptions_module.AirflowFailException
AirflowNotFoundException: type[Exception] = _exceptions_module.AirflowNotFoundException
AirflowSkipException: type[Exception] = _exceptions_module.AirflowSkipException
