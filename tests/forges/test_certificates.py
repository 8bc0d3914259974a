"""A forge whose certificate comes from a company's own authority."""

import ssl
import subprocess
import sys
from contextlib import closing

import pytest

from router.config.settings import ForgeConfig
from router.forges import ForgeError
from router.forges.http import Connection, RateLimits
from tests.support.standin import StandIn


@pytest.fixture(scope="module")
def company(tmp_path_factory):
    """The URL of a server, and the certificate that vouches for it."""
    certificate, key = (tmp_path_factory.mktemp("tls") / name for name in ("cert.pem", "key.pem"))
    request = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=forge"
    files = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run(["openssl", *request.split(), *files], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with StandIn(tls=context) as server:
        server.routes = [("GET /user", lambda _request: {})]
        yield server.url, certificate


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    monkeypatch.setenv("FORGE_TOKEN", "token")
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    monkeypatch.delenv("SSL_CERT_DIR", raising=False)


def status_from(url):
    with closing(
        Connection("ours", ForgeConfig("gitea", url, token_env="FORGE_TOKEN"), RateLimits(None))
    ) as connection:
        return connection.request("GET", f"{url}/user").reply.status_code


def test_an_unknown_authority_is_refused(company):
    with pytest.raises(ForgeError, match="certificate"):
        status_from(company[0])


def test_ssl_cert_file_is_trusted(company, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(company[1]))
    assert status_from(company[0]) == 200


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, the system's store is not OpenSSL's")
def test_the_systems_store_is_trusted(company, monkeypatch):
    """A test cannot add to the real store, so OpenSSL's call that loads it is given one more certificate."""
    monkeypatch.setattr(ssl.SSLContext, "set_default_verify_paths", lambda self: self.load_verify_locations(company[1]))
    assert status_from(company[0]) == 200
