"""The files in deploy/: what makes them safe, and what their formats' validators say."""

import configparser
import copy
import json
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import zipfile
from importlib import resources
from pathlib import Path

import pytest
import yaml
from distributed.cli import dask_scheduler, dask_worker

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
SCRIPTS = sorted((DEPLOY / "slurm").glob("*.sbatch"))
COMPOSE_FILES = [DEPLOY / "compose/compose.yaml", DEPLOY / "compose/compose.s3.yaml"]
COMPOSE, COMPOSE_S3 = (yaml.safe_load(path.read_text()) for path in COMPOSE_FILES)

# In the order in which kubectl applies a folder.
MANIFESTS = [
    manifest
    for path in sorted((DEPLOY / "kubernetes").iterdir())
    for manifest in yaml.safe_load_all(path.read_text())
]


def of_kind(kind):
    return [manifest for manifest in MANIFESTS if manifest["kind"] == kind]


(CLUSTER,) = of_kind("DaskCluster")
(CRONJOB,) = of_kind("CronJob")
NAME, NAMESPACE = CLUSTER["metadata"]["name"], CLUSTER["metadata"]["namespace"]
JOB = CRONJOB["spec"]["jobTemplate"]["spec"]
SERVICE = CLUSTER["spec"]["scheduler"]["service"]
PODS = {
    "scheduler": CLUSTER["spec"]["scheduler"]["spec"],
    "worker": CLUSTER["spec"]["worker"]["spec"],
    "job": JOB["template"]["spec"],
}

# The names that the operator gives. A service test compares them with the operator's own code.
SERVICE_NAME = f"{NAME}-scheduler"
LABELS = {
    "scheduler": {"dask.org/cluster-name": NAME, "dask.org/component": "scheduler"},
    "worker": {"dask.org/cluster-name": NAME, "dask.org/component": "worker"},
    "job": JOB["template"]["metadata"]["labels"],
    "operator": {"app.kubernetes.io/name": "dask-kubernetes-operator"},
}


def container(role):
    (only,) = PODS[role]["containers"]
    return only


def instructions(keyword):
    lines = (DEPLOY / "Dockerfile").read_text().replace("\\\n", " ").splitlines()
    return [shlex.split(line)[1:] for line in lines if line.startswith(f"{keyword} ")]


def cache_folder():
    settings = dict(pair.split("=") for line in instructions("ENV") for pair in line)
    return settings["NUMBA_CACHE_DIR"]


def build_context():
    lines = (ROOT / ".dockerignore").read_text().splitlines()
    everything, *exceptions = (line for line in lines if line and not line.startswith("#"))
    assert everything == "*"
    assert all(line.startswith("!") for line in exceptions)
    return {path.relative_to(ROOT) for line in exceptions for path in ROOT.glob(line[1:])}


def package_files():
    files = (path.relative_to(ROOT) for path in (ROOT / "bnsp_dask").rglob("*") if path.is_file())
    return {path for path in files if "__pycache__" not in path.parts}


def dask_options(command):
    """Parsed by Dask's own command line, which refuses an option that it does not have."""
    program, role, *arguments = (word.replace("${BNSP_THREADS:-4}", "4") for word in command)
    assert program == "dask"
    main = {"scheduler": dask_scheduler.main, "worker": dask_worker.main}[role]
    options = main.make_context(role, arguments).params
    assert not options["preload_argv"]  # where unknown options end up
    return options


def selects(selector, labels):
    expressions = selector.get("matchExpressions", [])
    assert all(expression["operator"] == "In" for expression in expressions)
    return selector.get("matchLabels", {}).items() <= labels.items() and all(
        labels.get(expression["key"]) in expression["values"] for expression in expressions
    )


def is_peer(peer, namespace, labels):
    assert "ipBlock" not in peer
    own_namespace = {"matchLabels": {"kubernetes.io/metadata.name": NAMESPACE}}
    return selects(
        peer.get("namespaceSelector", own_namespace), {"kubernetes.io/metadata.name": namespace}
    ) and selects(peer.get("podSelector", {}), labels)


def admitted(namespace, labels, target, port):
    """Whether the policies let a pod connect to the pod whose role is `target`."""
    policies = [policy["spec"] for policy in of_kind("NetworkPolicy")]
    policies = [
        policy
        for policy in policies
        if "Ingress" in policy["policyTypes"] and selects(policy["podSelector"], LABELS[target])
    ]
    return not policies or any(
        (not rule.get("ports") or port in [entry["port"] for entry in rule["ports"]])
        and (not rule.get("from") or any(is_peer(peer, namespace, labels) for peer in rule["from"]))
        for policy in policies
        for rule in policy.get("ingress", [])
    )


def test_the_image_does_not_run_as_root():
    ((user,),) = instructions("USER")
    assert all(int(number) > 0 for number in user.split(":"))
    assert not instructions("EXPOSE")


def test_the_build_context_holds_the_package_and_no_data():
    needed = package_files() | {Path("LICENSE"), Path("README.md"), Path("pyproject.toml")}
    assert build_context() == needed, "name each of the package's data files in .dockerignore"


@pytest.mark.parametrize("name", COMPOSE["services"])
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
        assert all(name.isidentifier() for name in service["environment"])


@pytest.mark.parametrize("role", PODS)
def test_a_pod_is_confined(role):
    pod, security = PODS[role], container(role)["securityContext"]
    assert pod["securityContext"]["runAsNonRoot"]
    assert pod["securityContext"]["runAsUser"] > 0
    assert pod["securityContext"]["seccompProfile"] == {"type": "RuntimeDefault"}
    assert pod["automountServiceAccountToken"] is False
    assert not pod.get("hostNetwork")
    assert not any("hostPort" in port for port in container(role).get("ports", []))
    assert security == {
        "allowPrivilegeEscalation": False,
        "readOnlyRootFilesystem": True,
        "capabilities": {"drop": ["ALL"]},
    }
    mounts = {mount["mountPath"]: mount["name"] for mount in container(role)["volumeMounts"]}
    assert {"/tmp", cache_folder()} <= mounts.keys()
    assert set(mounts.values()) == {volume["name"] for volume in pod["volumes"]}


def test_kubernetes_exposes_nothing():
    kinds = [manifest["kind"] for manifest in MANIFESTS]
    assert kinds == ["Namespace", *["NetworkPolicy"] * 3, "DaskCluster", "CronJob"]
    assert MANIFESTS[0]["metadata"]["name"] == NAMESPACE
    assert {manifest["metadata"]["namespace"] for manifest in MANIFESTS[1:]} == {NAMESPACE}
    assert SERVICE["type"] == "ClusterIP"
    assert "externalIPs" not in SERVICE
    worker = dask_options(container("worker")["command"])
    assert worker["dashboard_address"].startswith("127.0.0.1:")


@pytest.mark.parametrize(
    ("target", "port", "expected"),
    [
        ("scheduler", 8786, {"job", "worker", "operator"}),
        ("scheduler", 8787, {"operator"}),
        ("worker", 40000, {"job", "worker", "scheduler"}),
        ("job", 40000, set()),
    ],
)
def test_the_network_policies_admit_only_the_cluster(target, port, expected):
    home = dict.fromkeys(LABELS, NAMESPACE) | {"operator": "dask-operator"}
    pods = LABELS | {
        "unlabelled": {},
        "another cluster's": LABELS["worker"] | {"dask.org/cluster-name": "other"},
    }
    found = {
        (namespace, role)
        for namespace in (NAMESPACE, "dask-operator", "default")
        for role, labels in pods.items()
        if admitted(namespace, labels, target, port)
    }
    assert found == {(home[role], role) for role in expected}


def test_the_job_finds_the_scheduler():
    options = dask_options(container("scheduler")["command"])
    listening = {port["name"]: port["containerPort"] for port in container("scheduler")["ports"]}
    served = {port["name"]: port["port"] for port in SERVICE["ports"]}
    assert SERVICE["selector"] == LABELS["scheduler"]
    assert all(port["targetPort"] == port["name"] for port in SERVICE["ports"])
    assert served == listening
    assert options["port"] == str(listening["tcp-comm"])
    assert options["dashboard_address"] == f":{listening['http-dashboard']}"
    assert f"--scheduler=tcp://{SERVICE_NAME}:{served['tcp-comm']}" in container("job")["command"]


def test_the_job_and_the_workers_see_the_same():
    assert len({container(role)["image"] for role in PODS}) == 1
    assert PODS["job"]["volumes"] == PODS["worker"]["volumes"]
    for key in ("volumeMounts", "envFrom"):
        assert container("job")[key] == container("worker")[key]
    assert "secretRef" in container("job")["envFrom"][0]
    assert not any("env" in container(role) for role in PODS)


def test_scheduled_runs_do_not_overlap_or_retry_in_vain():
    assert CRONJOB["spec"]["concurrencyPolicy"] == "Forbid"
    (final,) = (rule for rule in JOB["podFailurePolicy"]["rules"] if rule["action"] == "FailJob")
    assert final["onExitCodes"]["values"] == [2, 3]
    assert final["onExitCodes"]["containerName"] == container("job")["name"]
    unit = configparser.ConfigParser(interpolation=None)
    unit.read(DEPLOY / "systemd/bnsp@.service")
    assert unit["Service"]["Restart"] == "on-failure"
    assert unit["Service"]["RestartPreventExitStatus"] == "2 3"


def test_the_cluster_file_keeps_tls():
    cluster = tomllib.loads((DEPLOY / "slurm/cluster.toml").read_text())
    assert cluster["kind"] == "slurm"
    assert cluster["tls"] is True
    assert {"cores", "memory", "walltime"} <= cluster["job"].keys()


@pytest.mark.parametrize(
    ("script", "given", "passed"),
    [
        ("one-node", ["my study.toml"], ["my study.toml", "--workers", "3"]),
        ("driver", ["a.toml", "b c.toml"], ["a.toml", "--cluster", "b c.toml"]),
        ("driver", ["a", "b", "--dry-run"], ["a", "--cluster", "b", "--dry-run"]),
    ],
)
def test_a_slurm_script_becomes_the_command(tmp_path, script, given, passed):
    stand_in = tmp_path / "bnsp"
    stand_in.write_text('#!/bin/sh\nprintf "%s\\n" $$ "$@"\nexit 75\n')
    stand_in.chmod(0o755)
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "SLURM_CPUS_PER_TASK": "3"}
    command = [DEPLOY / f"slurm/{script}.sbatch", *given]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as job:
        printed = job.stdout.read().splitlines()
    # The same process, so Slurm's signal reaches it.
    assert printed == [str(job.pid), "run", *passed]
    assert job.returncode == 75


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.stem)
def test_a_slurm_script_without_a_pipeline_shows_its_usage(script):
    done = subprocess.run([script], capture_output=True, text=True)
    assert done.returncode == 2
    assert done.stderr.startswith(f"Usage: sbatch {script.name}")


def validate(program, *arguments, **environment):
    """Gives what the program printed. It sees none of the caller's settings or credentials."""
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    assert shutil.which(program, path=path), f"{program} is not installed: see deploy/README.md"
    done = subprocess.run(
        [program, *arguments], env={"PATH": path, **environment}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def made_by_the_operator():
    from dask_kubernetes.operator.controller import controller

    return {
        "service": controller.build_scheduler_service_spec(NAME, SERVICE, {}, {}),
        "scheduler": controller.build_scheduler_deployment_spec(NAME, PODS["scheduler"], {}, {}),
        "worker": controller.build_worker_deployment_spec(
            f"{NAME}-default", NAMESPACE, NAME, "0", PODS["worker"], {}, {}
        ),
    }


def closed(schema):
    """Refuses unknown fields, which a plain check would pass and Kubernetes would not keep."""
    schema = copy.copy(schema)
    if "properties" in schema:
        schema["properties"] = {name: closed(part) for name, part in schema["properties"].items()}
        schema.setdefault("additionalProperties", False)
    if "items" in schema:
        schema["items"] = closed(schema["items"])
    return schema


@pytest.mark.service
def test_hadolint_accepts_the_dockerfile():
    validate("hadolint", DEPLOY / "Dockerfile")


@pytest.mark.service
def test_the_files_that_the_image_copies_build_the_whole_package(tmp_path):
    sources = [source for line in instructions("COPY") for source in line[:-1]]
    for path in build_context():
        if path.parts[0] in sources:
            (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / path, tmp_path / path)
    command = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "."]
    subprocess.run(command, cwd=tmp_path, check=True)
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert package_files() <= {Path(name) for name in archive.namelist()}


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


@pytest.mark.service
def test_kubernetes_accepts_the_manifests_and_what_the_operator_makes(tmp_path):
    plain = [manifest for manifest in MANIFESTS if manifest is not CLUSTER]
    plain += made_by_the_operator().values()
    path = tmp_path / "objects.yaml"
    path.write_text("\n---\n".join(json.dumps(manifest) for manifest in plain))
    done = validate("kubernetes-validate", "--strict", path)
    # It only warns of a kind for which it has no schema.
    assert done.stdout.count(" passed for resource ") == len(plain), done.stdout


@pytest.mark.service
def test_the_operators_schema_accepts_the_cluster():
    import jsonschema

    chart = resources.files("dask_kubernetes") / "operator/deployment/helm/dask-kubernetes-operator"
    definition = yaml.safe_load((chart / "crds/daskcluster.yaml").read_text())["spec"]
    schemas = {
        f"{definition['group']}/{version['name']}": version["schema"]["openAPIV3Schema"]
        for version in definition["versions"]
    }
    schema = closed(schemas[CLUSTER["apiVersion"]]["properties"]["spec"])
    jsonschema.Draft4Validator(schema).validate(CLUSTER["spec"])
    # The chart labels the operator's pod with its own name.
    name = yaml.safe_load((chart / "Chart.yaml").read_text())["name"]
    assert LABELS["operator"] == {"app.kubernetes.io/name": name}


@pytest.mark.service
def test_the_operator_gives_the_names_that_the_manifests_rely_on():
    made = made_by_the_operator()
    assert made["service"]["metadata"]["name"] == SERVICE_NAME
    for role in ("scheduler", "worker"):
        assert LABELS[role].items() <= made[role]["spec"]["template"]["metadata"]["labels"].items()
    (worker,) = made["worker"]["spec"]["template"]["spec"]["containers"]
    variables = {f"$({variable['name']})": variable["value"] for variable in worker["env"]}
    options = dask_options(worker["command"])
    assert variables[options["scheduler"]].startswith(f"tcp://{SERVICE_NAME}.{NAMESPACE}.")
    assert variables[options["name"]] == made["worker"]["metadata"]["name"]


@pytest.mark.service
def test_systemd_accepts_the_units(tmp_path):
    units = [DEPLOY / f"systemd/bnsp@study-pipeline.toml.{kind}" for kind in ("service", "timer")]
    folders = dict.fromkeys(["HOME", "XDG_RUNTIME_DIR"], str(tmp_path))
    done = validate("systemd-analyze", "verify", "--user", "--man=no", *units, **folders)
    # It only warns of a misspelt key.
    assert "bnsp@" not in done.stdout + done.stderr


@pytest.mark.service
def test_shellcheck_accepts_the_scripts():
    validate("shellcheck", *SCRIPTS)
