import multiprocessing
import os

from dagwire.airflow.inline.source import extract_body
from dagwire.runtime.inline.body import load_function


def map_with_each_start_method():
    factor = 3

    def scale_value(value):
        return value * factor

    def map_values():
        global negate_value
        from operator import neg

        def negate_value(value):
            return neg(value)

        results = []
        for method in ("fork", "spawn", "forkserver"):
            with multiprocessing.get_context(method).Pool(1) as pool:
                results.append(pool.map(scale_value, [1, 2]) + pool.map(negate_value, [1]))
        print(results, os.path.basename(__file__))

    load_function(extract_body(map_values, ()))()
