select customer, count(*) as orders, sum(amount_cents) as revenue_cents
from {{ ref('stg_orders') }}
group by customer
