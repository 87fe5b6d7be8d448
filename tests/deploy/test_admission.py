"""Submits the manifests to a real API server for validation."""

import secrets
import subprocess

import pytest
import yaml
from support import HLOFARM, OVERLAYS, ROOT, Servers, free_port, render, run, wait_until

# These replace the operators' definitions, and accept any field.
CUSTOM_KINDS = [
    ("keda.sh", "v1alpha1", "ScaledObject"),
    ("monitoring.coreos.com", "v1", "PodMonitor"),
    ("monitoring.coreos.com", "v1", "PrometheusRule"),
]


def definition_of(group, version, kind):
    plural = kind.lower() + "s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"plural": plural, "kind": kind},
            "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
        },
    }


@pytest.fixture(scope="module")
def admit(tmp_path_factory):
    """Returns a function that submits a manifest to the server."""
    folder = tmp_path_factory.mktemp("cluster")
    token, port = secrets.token_hex(16), free_port()
    clients, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    run("openssl", "genrsa", "-out", folder / "signing.key", "2048")
    (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    # An empty configuration keeps kubectl from any real cluster.
    (folder / "config").touch()
    kubectl = ["kubectl", f"--kubeconfig={folder}/config", f"--cache-dir={folder}/cache", f"--token={token}"]
    kubectl += [f"--server=https://127.0.0.1:{port}", f"--certificate-authority={folder}/certs/apiserver.crt"]

    def ask(*arguments, manifest=None):
        return subprocess.run([*kubectl, *arguments], input=manifest, capture_output=True, text=True, check=False)

    with Servers(folder) as servers:
        servers.start(
            "etcd", "etcd", "--data-dir=etcd", f"--listen-client-urls={clients}", f"--advertise-client-urls={clients}",
            f"--listen-peer-urls={peers}", f"--initial-advertise-peer-urls={peers}",
            f"--initial-cluster=default={peers}",
        )  # fmt: skip
        servers.start(
            "api", "kube-apiserver", f"--etcd-servers={clients}", "--bind-address=127.0.0.1", f"--secure-port={port}",
            "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none", "--cert-dir=certs",
            "--service-account-key-file=signing.key", "--service-account-signing-key-file=signing.key",
            f"--service-account-issuer=https://127.0.0.1:{port}", "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC", "--service-cluster-ip-range=10.0.0.0/24",
        )  # fmt: skip
        wait_until(lambda: ask("get", "--raw", "/readyz").returncode == 0, seconds=120)
        run(*kubectl, "apply", "-f", ROOT / "k8s/base/namespace.yaml")
        run(*kubectl, "apply", "-f", "-", input=yaml.dump_all(definition_of(*kind) for kind in CUSTOM_KINDS))
        run(*kubectl, "wait", "--for=condition=Established", "--all", "customresourcedefinitions")
        yield lambda manifest: ask("apply", "--dry-run=server", "--warnings-as-errors", "-f", "-", manifest=manifest)


@pytest.mark.parametrize("folder", [*(f"overlays/{name}" for name in OVERLAYS), "example-job"])
def test_the_restricted_profile_accepts(admit, folder):
    objects = render(folder)
    verdict = admit(yaml.dump_all(objects))
    assert (verdict.returncode, verdict.stderr) == (0, "")
    assert verdict.stdout.count("(server dry run)") == len(objects)


def test_the_printed_secrets_and_alerts_are_accepted(admit, tmp_path):
    run(HLOFARM, "keys", "init", tmp_path)
    verdict = admit(run(ROOT / "k8s/print-secrets", tmp_path) + "---\n" + run(ROOT / "k8s/print-alerts"))
    assert (verdict.returncode, verdict.stdout.count("(server dry run)")) == (0, 4), verdict.stderr


@pytest.mark.parametrize(
    ("good", "bad", "complaint"),
    [
        ("allowPrivilegeEscalation: false", "allowPrivilegeEscalation: true", 'violate PodSecurity "restricted'),
        ("livenessProbe", "livenesProbe", "unknown field"),
        ("nvidia.com/gpu: 1", "nvidia.com/gpu: 500m", "must be an integer"),
    ],
)
def test_a_broken_manifest_is_rejected(admit, good, bad, complaint):
    verdict = admit(yaml.dump_all(render("overlays/gpu")).replace(good, bad))
    assert verdict.returncode != 0
    assert complaint in verdict.stderr
