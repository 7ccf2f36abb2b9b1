"""The host's side of the protocol, which the local runner and `dagwire.airflow` share."""
