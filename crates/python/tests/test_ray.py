"""The Ray recipe, on a cluster of a head and two workers on this machine."""

import importlib.util
import os
import secrets
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tolka
from conftest import FAMILIES, MARIAN, ROOT, SOURCES, TIMEOUT

# Ray reads these as it is imported. The second keeps it on the loopback interface, on Linux too.
os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
# Otherwise Ray saves a token in the home directory.
os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex()

ROW_COUNT = 4 * 1024


@pytest.fixture(scope="module")
def cluster():
    import ray
    from ray.cluster_utils import Cluster

    with pytest.MonkeyPatch.context() as patch:
        # Even without a dashboard or usage reports, this process would ask the clouds' metadata services where it is.
        patch.setattr("ray._private.node.Node.start_api_server", lambda *_, **__: None)
        health_checks = {"period_ms": 500, "failure_threshold": 3}
        health_checks = {f"health_check_{name}": value for name, value in health_checks.items()}
        cluster = Cluster(
            True, head_node_args={"num_cpus": 0, "include_dashboard": False, "_system_config": health_checks}
        )
    try:
        # Either worker has enough CPUs for both actors, and for reading and writing.
        for _ in range(2):
            cluster.add_node(num_cpus=3)
        ray.init(address=cluster.address, log_to_driver=False)
        assert {node["NodeManagerAddress"] for node in ray.nodes()} == {"127.0.0.1"}
        yield cluster
    finally:
        ray.shutdown()
        cluster.shutdown()


@pytest.fixture(scope="module")
def recipe():
    """It is not in `sys.modules`, so its classes are pickled by value, like those of a main script."""
    spec = importlib.util.spec_from_file_location("recipe", ROOT / "crates/python/examples/ray_data.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def write_rows(directory, file_count, row_count):
    import pyarrow.parquet

    directory.mkdir()
    for index, ids in enumerate(np.split(np.arange(row_count), file_count)):
        texts = [SOURCES[row % len(SOURCES)] for row in ids]
        pyarrow.parquet.write_table(pyarrow.table({"id": ids, "text": texts}), directory / f"{index}.parquet")
    return str(directory)


def read_rows(directory):
    import pyarrow.parquet

    return pyarrow.parquet.read_table(directory).sort_by("id").to_pydict()


def test_script_embeds_rows(cluster, recipe, tmp_path, monkeypatch):
    model, rows = FAMILIES / "bert-sentences", write_rows(tmp_path / "in", 1, 20)
    arguments = ["embed", rows, str(tmp_path / "out"), "--model", str(model), "--actors", "1"]
    monkeypatch.setattr(sys, "argv", ["ray_data.py", *arguments])
    recipe.main()
    actual = read_rows(tmp_path / "out")
    assert actual["id"] == list(range(20))
    np.testing.assert_array_equal(actual["vector"], tolka.Embedder(model).embed(actual["text"]))


def test_killed_worker_loses_no_rows(cluster, recipe, tmp_path):
    import ray

    blocked_marker = tmp_path / "blocked_marker"

    class BlockingStage(recipe.TranslateStage):
        """The first actor to receive a batch blocks until its node is killed."""

        def __call__(self, batch):
            try:
                blocked_marker.symlink_to(ray.get_runtime_context().get_node_id())
            except FileExistsError:
                return super().__call__(batch)
            time.sleep(TIMEOUT)
            raise AssertionError("the worker was not killed")

    rows = ray.data.read_parquet(write_rows(tmp_path / "in", 4, ROW_COUNT), override_num_blocks=4)
    rows = recipe.apply_stage(BlockingStage, rows, actor_count=2, model=str(MARIAN), beam=1)
    with ThreadPoolExecutor() as pool:
        job = pool.submit(rows.write_parquet, str(tmp_path / "out"))
        while not blocked_marker.is_symlink() and not job.done():
            time.sleep(0.05)
        [blocked_node] = [node for node in cluster.worker_nodes if node.node_id == os.readlink(blocked_marker)]
        cluster.remove_node(blocked_node, allow_graceful=False)
        job.result(TIMEOUT)

    actual = read_rows(tmp_path / "out")
    expected = dict(zip(SOURCES, tolka.Translator(MARIAN, beam=1).details(SOURCES), strict=True))
    assert actual["id"] == list(range(ROW_COUNT))
    assert actual["translation"] == [expected[text].text for text in actual["text"]]
    assert sum(node["Alive"] for node in ray.nodes()) == 2
