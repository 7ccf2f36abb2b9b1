from placeholders import SIZE

from dagwire import Bundle, Dag

text = "{{ ti.log_url }} {{ ti.start_date | ds }} {{ expanded_ti_count }} {{ macros.ds_add('2026-01-01', %d) }}"
dag = Dag("d")
dag.task(lambda texts: 1, task_id="t")([text % number for number in range(SIZE)])
bundle = Bundle()
bundle.register(dag)
bundle.serve()
