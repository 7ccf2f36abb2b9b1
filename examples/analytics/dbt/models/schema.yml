version: 2

models:
  - name: stg_orders
    columns:
      - name: order_id
        data_tests: [unique, not_null]
  - name: customer_revenue
    columns:
      - name: customer
        data_tests: [unique]
