import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from berth.errors import UnavailableError
from berth_cli.local import debian, programs


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("BERTH_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", str(tmp_path))
    return tmp_path / "cache"


def unpack_nothing(_, prefix):
    (prefix / "usr/sbin").mkdir(parents=True)
    (prefix / "usr/sbin/nats-server").touch()


def test_kubernetes_is_the_exact_version():
    said = subprocess.check_output([programs.find("kube-scheduler"), "--version"], text=True)
    assert said.split() == ["Kubernetes", "v1.34.3"]


def test_without_apt_the_message_says_how_to_install_nats(cache):
    with pytest.raises(UnavailableError, match=r"not on PATH.*no apt-get.*brew install"):
        programs.find("nats-server")


def test_an_interrupted_fetch_starts_again_and_rivals_share_one_fetch(cache, monkeypatch):
    fetches = []

    def unpack(package, prefix):
        fetches.append(package)
        unpack_nothing(package, prefix)
        if len(fetches) == 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(debian, "unpack", unpack)
    with pytest.raises(KeyboardInterrupt):
        programs.find("nats-server")
    with ThreadPoolExecutor(8) as pool:
        found = set(pool.map(programs.find, ["nats-server"] * 8))
    assert (found, len(fetches)) == ({cache / "nats-server/usr/sbin/nats-server"}, 2)


def test_a_cache_folder_that_cannot_be_made_is_named(cache):
    cache.touch()
    with pytest.raises(UnavailableError, match=f"cannot keep programs in {cache}"):
        programs.find("etcd")
