"""The Kubernetes manifests: what confines the pods, and what the operator makes of them."""

import copy
import json
from importlib import resources

import pytest
import yaml

from tests.deploy.helpers import DEPLOY, cache_folder, dask_options, validate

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


def selects(selector, labels):
    expressions = selector.get("matchExpressions", [])
    assert all(expression["operator"] == "In" for expression in expressions)
    return selector.get("matchLabels", {}).items() <= labels.items() and all(
        labels.get(expression["key"]) in expression["values"] for expression in expressions
    )


def is_peer(peer, namespace, labels):
    assert "ipBlock" not in peer
    same_namespace = {"matchLabels": {"kubernetes.io/metadata.name": NAMESPACE}}
    return selects(
        peer.get("namespaceSelector", same_namespace), {"kubernetes.io/metadata.name": namespace}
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
    assert [port["targetPort"] for port in SERVICE["ports"]] == ["tcp-comm", "http-dashboard"]
    assert list(served) == ["tcp-comm", "http-dashboard"]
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
    assert JOB["activeDeadlineSeconds"] < 24 * 3600  # or a stuck run would block the next
    (final,) = (rule for rule in JOB["podFailurePolicy"]["rules"] if rule["action"] == "FailJob")
    assert final["onExitCodes"]["values"] == [2, 3, 70]
    assert final["onExitCodes"]["containerName"] == container("job")["name"]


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
