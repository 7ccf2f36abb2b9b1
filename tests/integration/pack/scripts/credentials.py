def read_dbt_profile():
    import sys

    result = open(sys.path[0] + "/dbt/profiles.yml").read()  # noqa: SIM115
