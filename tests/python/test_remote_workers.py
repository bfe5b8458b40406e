"""remote_workers. The trials that need a cluster are in on_ray.py."""

import sys
from pathlib import Path

import pytest

from support import REPOSITORY, for_ray, run, script


def test_a_loader_never_starts_or_looks_for_a_cluster(tmp_path):
    (tmp_path / "ray.py").write_text("def is_initialized():\n    return False\n")
    code = """
        import sys, pytest, seedfeed as sf
        assert len(list(sf.DataLoader(range(4), remote_workers=0))) == 4
        for imported in (False, True):
            with pytest.raises(sf.Error, match=r"has joined none; call ray.init"):
                sf.DataLoader(range(4), remote_workers=2)
            assert ("ray" in sys.modules) == imported
            import ray
        sys.modules["ray"] = None
        with pytest.raises(sf.Error, match=r"pip install 'seedfeed.ray.'"):
            sf.DataLoader(range(4), remote_workers=2)
    """
    run(script(tmp_path, code))


GROUPS = ["nodes_are_killed", "refused", "ray_train or is_late"]


@pytest.mark.slow
@pytest.mark.parametrize("trials", [*GROUPS, f"not ({' or '.join(GROUPS)})"])
def test_on_a_cluster_of_several_nodes(tmp_path, trials):
    alone, local = for_ray(tmp_path)
    here = Path(__file__).parent
    command = [sys.executable, "-m", "pytest", "-q", here / "on_ray.py", "-k", trials]
    run([*alone, *command], env={**local, "PYTHONPATH": str(here)}, cwd=REPOSITORY)
