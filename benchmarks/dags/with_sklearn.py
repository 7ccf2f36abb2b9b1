# /// script
# dependencies = ["scikit-learn==1.10.0"]
# ///
from dagwire import Bundle, Dag, TaskHandler


def fit_line() -> float:
    from sklearn.linear_model import LinearRegression

    return float(LinearRegression().fit([[0], [1]], [0, 2]).coef_[0])


dag = Dag("sklearn_native")
dag.task(fit_line)()
bundle = Bundle()
bundle.register(dag, TaskHandler("*", "fit_line", fit_line))
if __name__ == "__main__":
    bundle.serve()
