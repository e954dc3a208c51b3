"""The worker against servers that demand TLS and a login."""

import signal
import subprocess

import pytest
import trustme

from scripts.servers import Kafka, Redis, free_port
from tests.support.cluster import Cluster
from tests.support.patients import ward_messages
from tests.support.verdict import assert_undisturbed
from tests.support.waiting import wait_for

PASSWORD = "hunter2-secret"
# The rule that docs/operations.md gives.
ACL = "~t*:* +@read +@write +@scripting +@transaction +@connection -@dangerous +info"


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    """Each server also has a plain port, through which the test itself looks on."""
    folder = tmp_path_factory.mktemp("secured")
    authority, ca, pem = trustme.CA(), folder / "ca.pem", folder / "server.pem"
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    keystore = folder / "server.p12"
    export = [
        "openssl",
        "pkcs12",
        "-export",
        "-in",
        pem,
        "-out",
        keystore,
        "-passout",
        "pass:store",
    ]
    subprocess.run(export, check=True)

    kafka, sasl_port, tls_port, redis_port = Kafka(folder / "kafka"), *(free_port() for _ in "123")
    login = "org.apache.kafka.common.security.{}LoginModule required {};"
    kafka.properties["listeners"] += f",SASL_SSL://127.0.0.1:{sasl_port},SSL://127.0.0.1:{tls_port}"
    kafka.properties |= {
        "listener.security.protocol.map": "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,"
        "SASL_SSL:SASL_SSL,SSL:SSL",
        "ssl.keystore.type": "PKCS12",
        "ssl.keystore.location": keystore,
        "ssl.keystore.password": "store",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": ca,
        "listener.name.ssl.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
        "listener.name.sasl_ssl.plain.sasl.jaas.config": login.format(
            "plain.Plain", f'user_worker="{PASSWORD}"'
        ),
    }
    for bits in (256, 512):
        name = f"listener.name.sasl_ssl.scram-sha-{bits}.sasl.jaas.config"
        kafka.properties[name] = login.format("scram.Scram", "")
        kafka.format_options += [
            "--add-scram",
            f"SCRAM-SHA-{bits}=[name=worker,password={PASSWORD}]",
        ]
    tls = (
        f"--tls-port {redis_port} --tls-cert-file {pem} --tls-key-file {pem} --tls-auth-clients no"
    )
    redis = Redis(folder / "redis", f"{tls} --user worker on >{PASSWORD} {ACL}".split())
    common = {
        "SEPSIS_KAFKA_CA_FILE": str(ca),
        "SEPSIS_REDIS": f"rediss://worker:{PASSWORD}@127.0.0.1:{redis_port}/0?ssl_ca_certs={ca}",
    }

    def env_for(mechanism):
        if mechanism == "certificate":
            return common | {
                "SEPSIS_KAFKA": f"127.0.0.1:{tls_port}",
                "SEPSIS_KAFKA_CERT_FILE": str(pem),
            }
        return common | {
            "SEPSIS_KAFKA": f"127.0.0.1:{sasl_port}",
            "SEPSIS_KAFKA_SASL": mechanism,
            "SEPSIS_KAFKA_USERNAME": "worker",
            "SEPSIS_KAFKA_PASSWORD": PASSWORD,
        }

    try:
        redis.start()
        kafka.start()
        yield kafka.address, redis.url, env_for
    finally:
        kafka.stop(signal.SIGKILL)
        redis.stop(signal.SIGKILL)


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "certificate"])
def test_the_worker_logs_in_over_tls(secured, mechanism, tmp_path):
    kafka, redis, env_for = secured
    with Cluster(kafka, redis, tmp_path) as cluster:
        worker = cluster.start_worker(**env_for(mechanism))
        cluster.send("vitals", messages := ward_messages())
        assert_undisturbed(cluster, messages)
        assert PASSWORD not in worker.log + worker.get("/metrics")[1]


@pytest.mark.parametrize(
    ("name", "old", "new", "told"),
    [
        ("SEPSIS_KAFKA_PASSWORD", PASSWORD, f"wrong-{PASSWORD}", "SaslAuthenticationFailed"),
        ("SEPSIS_REDIS", PASSWORD, f"wrong-{PASSWORD}", "AuthenticationError"),
        ("SEPSIS_KAFKA_CA_FILE", None, "", "SSLCertVerificationError"),
    ],
)
def test_a_refused_login_or_an_unknown_certificate_is_named(
    secured, tmp_path, name, old, new, told
):
    kafka, redis, env_for = secured
    env = env_for("PLAIN")
    env[name] = env[name].replace(old, new) if old else new
    with Cluster(kafka, redis, tmp_path) as cluster:
        worker = cluster.start_worker(wait=False, **env)
        wait_for(lambda: told in worker.log, 30)
        assert worker.get("/readyz")[0] == 503
        assert PASSWORD not in worker.log
