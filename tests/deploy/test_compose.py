"""The Compose files: what confines the services, and how they find each other."""

import os
import subprocess
import sysconfig

import pytest
import yaml

from tests.deploy.helpers import DEPLOY, cache_folder, dask_options, instructions, validate

COMPOSE_FILES = [DEPLOY / "compose/compose.yaml", DEPLOY / "compose/compose.s3.yaml"]
COMPOSE, COMPOSE_S3 = (yaml.safe_load(path.read_text()) for path in COMPOSE_FILES)
SERVICES = ["scheduler", "worker", "run"]


def test_every_service_is_tested():
    assert COMPOSE["services"].keys() == set(SERVICES)


@pytest.mark.parametrize("name", SERVICES)
def test_a_compose_service_is_confined(name):
    service = COMPOSE["services"][name]
    assert not {"ports", "network_mode", "privileged"} & service.keys()
    assert service["networks"] == ["cluster"]
    assert service["user"] == "${BNSP_USER:-" + instructions("USER")[0][0] + "}"
    assert service["cap_drop"] == ["ALL"]
    assert service["read_only"]
    assert {"/tmp", cache_folder()} <= set(service["volumes"])


def test_the_compose_network_is_closed_to_the_outside_and_to_the_host():
    assert COMPOSE["networks"] == {
        "cluster": {
            "internal": True,
            "driver_opts": {"com.docker.network.bridge.gateway_mode_ipv4": "isolated"},
        }
    }


def test_a_compose_worker_listens_only_towards_the_scheduler():
    entrypoint = [
        word.replace("$$", "$").replace('"scheduler"', '"127.0.0.1"')
        for word in COMPOSE["services"]["worker"]["entrypoint"]
    ]
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.defpath])
    printed = subprocess.check_output([*entrypoint, "echo", "dask"], env={"PATH": path}, text=True)
    assert printed == "dask --host=127.0.0.1\n"


def test_compose_services_find_each_other():
    scheduler, worker, run = (COMPOSE["services"][name] for name in ("scheduler", "worker", "run"))
    address = "tcp://{host}:{port}".format(**dask_options(scheduler["command"]))
    assert dask_options(worker["command"])["scheduler"] == address
    assert f"--scheduler={address}" in run["entrypoint"]
    assert scheduler["image"] == worker["image"] == run["image"]
    assert worker["volumes"] == run["volumes"]


@pytest.mark.parametrize("name", ["scheduler", "worker"])
def test_compose_serves_http_on_loopback_alone(name):
    service = COMPOSE["services"][name]
    address = dask_options(service["command"])["dashboard_address"]
    assert address.startswith("127.0.0.1:")
    assert f"http://{address}/health" in service["healthcheck"]["test"][-1]


def test_s3_in_compose_leaves_the_scheduler_inside_and_holds_no_credential():
    assert COMPOSE_S3["services"].keys() == {"worker", "run"}
    assert "cluster" not in COMPOSE_S3["networks"]
    for service in COMPOSE_S3["services"].values():
        assert service.keys() == {"networks", "environment"}
        # A list of bare names takes its values from the shell. A mapping's keys would pass too.
        assert isinstance(service["environment"], list)
        assert "AWS_SECRET_ACCESS_KEY" in service["environment"]
        assert [name for name in service["environment"] if not name.isidentifier()] == []


@pytest.mark.service
@pytest.mark.parametrize("files", [COMPOSE_FILES[:1], COMPOSE_FILES], ids=["plain", "s3"])
def test_compose_accepts_the_files(tmp_path, files):
    options = [f"--file={path}" for path in files]
    done = validate("docker-compose", *options, "--profile=run", "config", BNSP_STUDY=str(tmp_path))
    merged = yaml.safe_load(done.stdout)
    assert merged["services"].keys() == {"scheduler", "worker", "run"}
    assert not any("ports" in service for service in merged["services"].values())
    assert list(merged["services"]["scheduler"]["networks"]) == ["cluster"]
    assert merged["networks"]["cluster"]["internal"]
