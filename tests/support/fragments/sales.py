def build_sales_frame():
    import pandas as pd

    timestamps = pd.to_datetime(["2026-07-01 12:00", None]).tz_localize("Europe/Paris")
    columns = {"n": pd.array([2**60 + 1, None], "Int64"), "at": timestamps}
    return pd.DataFrame(columns, pd.Index(["a", "b"], name="shop"))


def is_sales_frame(frame):
    import pandas as pd

    pd.testing.assert_frame_equal(frame, build_sales_frame())
    return True
