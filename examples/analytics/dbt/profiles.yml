analytics:
  target: prod
  outputs:
    prod:
      type: duckdb
      path: "{{ env_var('ANALYTICS_DATABASE') }}"
