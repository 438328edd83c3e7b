"""Times three imported models beside their originals, and beside the same networks built here.

Needs scikit-learn, stable-baselines3, onnx and keras. Each timing has a process of its own, since
one library's idle threads would slow the next.
"""

import argparse
import os
import statistics
import tempfile
import timeit
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np

import mlpcore


def scikit_learn():
    from sklearn.neural_network import MLPClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    x = np.random.default_rng(0).standard_normal((200, 20), np.float32)
    model = make_pipeline(StandardScaler(), MLPClassifier(max_iter=5, random_state=0))
    model.fit(x, np.arange(200) % 3)
    built = mlpcore.MLP([20, 100, 3], output_activation="softmax")
    return model.predict_proba, mlpcore.from_sklearn(model), built


def stable_baselines():
    from stable_baselines3 import SAC

    agent = SAC("MlpPolicy", "Pendulum-v1", buffer_size=1000, seed=0, device="cpu")
    built = mlpcore.MLP([3, 256, 256, 1], output_activation="tanh")
    return lambda x: agent.predict(x, deterministic=True)[0], mlpcore.from_torch(agent), built


def keras_model():
    os.environ.setdefault("KERAS_BACKEND", "torch")
    import keras

    hidden = [keras.layers.Dense(256, "relu") for _ in range(2)]
    model = keras.Sequential([keras.Input([100]), *hidden, keras.layers.Dense(10, "softmax")])
    model(np.zeros((1, 100), np.float32))
    with tempfile.TemporaryDirectory() as folder:
        model.export(path := Path(folder, "model.onnx"), format="onnx", verbose=False)
        imported = mlpcore.from_onnx(path)
    built = mlpcore.MLP([100, 256, 256, 10], output_activation="softmax")
    return model.predict_on_batch, imported, built


MODELS = {"scikit-learn": scikit_learn, "Stable-Baselines3": stable_baselines, "Keras": keras_model}
COLUMNS = "Original", "Imported", "Built here"


def microseconds(name, column, row_counts):
    """The median time of a call, NumPy in and NumPy out, for each number of rows."""
    warnings.simplefilter("ignore")
    original, imported, _ = functions = MODELS[name]()
    timed, times = functions[column], []
    for count in row_counts:
        x = np.random.default_rng(1).standard_normal((count, imported.n_in), np.float32)
        np.testing.assert_allclose(imported(x), original(x), atol=1e-5)
        timed(x)
        timer = timeit.Timer(lambda x=x: timed(x))
        calls, _ = timer.autorange()  # which also lets the other library's threads fall asleep
        times.append(1e6 * statistics.median(timer.repeat(3, calls)) / calls)
    return times


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1, 1024])
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print(f"| Model | Rows | {' | '.join(COLUMNS)} | Faster by |\n{'|---' * 6}|")
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as fresh:
        for name in MODELS:
            rounds = [
                [fresh.submit(microseconds, name, i, options.rows).result() for i in range(3)]
                for _ in range(options.rounds)
            ]
            for count, times in zip(options.rows, np.median(rounds, axis=0).T, strict=True):
                cells = " | ".join(f"{time:,.1f} µs" for time in times)
                print(f"| {name} | {count:,} | {cells} | {times[0] / times[1]:.1f}× |", flush=True)


if __name__ == "__main__":
    main()
