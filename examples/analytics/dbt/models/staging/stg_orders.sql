select id as order_id, lower(customer) as customer, amount_cents
from {{ ref('raw_orders') }}
where status = 'paid'
