"""What to do about a failure to reach the broker, from the words of OpenSSL and of the client library."""

import re

_RENEW = "renew it with `nodeward pki`"
_ADVICE = {
    # Our verdict on the broker's certificate.
    r"verify failed: certificate has expired": f"the broker's certificate or its CA has expired; {_RENEW}",
    r"verify failed: certificate is not yet valid": "the broker's certificate is not valid yet; check our clock",
    r"verify failed: (hostname|ip address) mismatch": (
        "the broker's certificate is for another name; use that name in url, or add this one to the certificate"
    ),
    r"verify failed: unsu\w+ certificate purpose": "the broker shows a certificate that is not a server's",
    r"verify failed": "the broker's certificate is not signed by the CA in ca_file",
    # The broker's verdict on ours.
    r"alert.certificate.required": "the broker wants a client certificate; set cert_file and key_file",
    r"alert.certificate.expired": f"our cert_file, or the broker's revocation list, has expired; {_RENEW}",
    r"alert.certificate.revoked": "our certificate in cert_file has been revoked; issue another with `nodeward pki`",
    r"alert.(unknown.ca|decrypt.error)": "the broker does not trust the CA that signed our cert_file",
    r"alert.unsupported.certificate": "our cert_file is not a client's certificate",
    r"alert.(bad.certificate|certificate.unknown|handshake.failure)": (
        "the broker rejects our cert_file; check its CA and its dates, and the broker's clock"
    ),
    r"wrong.version.number|record.layer.failure": "that port does not speak TLS; check the port, or use mqtt://",
    r"not authorized|bad user name": "the broker rejects us; check cert_file, or username and password_file",
}


def advise(cause: str) -> str:
    """The cause, after what it means if that is known."""
    cause = re.sub(r" \(_ssl\.c:\d+\)", "", cause)
    advice = next((text for words, text in _ADVICE.items() if re.search(words, cause, re.IGNORECASE)), None)
    return f"{advice} ({cause})" if advice else cause


def blames_our_certificate(problem: str) -> bool:
    """Whether a new certificate, or the CA that comes with it, might help."""
    return "cert_file" in problem or "ca_file" in problem


def hung_up(*, tls: bool) -> str:
    """For a broker that closes a new connection and gives no reason."""
    question = "does that port speak TLS, and accept our cert_file?" if tls else "does that port need mqtts://?"
    return f"it closed the connection without a greeting; {question}"
