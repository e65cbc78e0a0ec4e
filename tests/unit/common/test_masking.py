"""Every credential here is made up."""

import random
import string
import time
import timeit

import pytest

from nodeward_common.masking import mask

BODY = "A1b2C3d4E5f6G7h8I9j0"

# What is «marked» has to go, and all else has to stay.
LEAKS = [
    "cannot reach https://«svc:hunter2»@filer.internal/health",
    "postgres://«svc:p@ss/w#r?d:'x»@db:5432/jobs is away",
    "redis://«:hunter2»@cache and amqp://«a:b»@[::1]:5672",
    "https://«0123abcd»@git.internal/site.git",
    "dial svc:«hunter2»@tcp(db:3306)/jobs",
    "GET /health?verbose=1&access_token=«abc&x=1» gave 403",
    "https://store/blob?sv=1&sig=«a%2Fb» or ?X-Amz-Signature=«0f0f»",
    "AWS_SECRET_ACCESS_KEY=«/a+b» PGPASSWORD=«x» DB_PASS=«y» MYSQL_PWD=«z» WANDB_KEY=«0f» ./probe",
    "Server=db;Uid=svc;Pwd=«hunter2»",
    "password: «hunter2»\nuser: svc",
    "api key = «abc» was refused",
    "X-Api-Key:«abc»",
    "bad credentials: «password:» «hunter2»",
    "password=«no.way»",
    '{"user":"svc","password":"«two \\" words»","port":1}',
    '{"clientSecret": "«a»", "auth": "«c3ZjOng=»", "token": null}',
    r'{"body": "{\"token\": \"«two words»\", \"port\": 1}"}',
    "{'passwd': b'«two words»', 'port': 1}",
    "passphrase='«it''s long»' given",
    'password="«never closed»\nnext line',
    "\x1b[36mtoken\x1b[0m=«abc» \x1b[1m«ghp_" + BODY + "»",
    "probe --password «hunter2» --api-key=«abc» -token '«two words»' --verbose",
    "Command '['probe', '--token', '«abc»', 'filer']' returned non-zero exit status 1",
    "Command '['curl', '-u', '«svc:hunter2»', 'https://filer']' timed out",
    "curl -sf -u «svc:hunter2» --proxy-user «a:b» https://filer",
    "curl -u«svc:hunter2» https://filer",
    "ipmitool -H bmc -U root -P «calvin» power status",
    "sshpass -p «hunter2» ssh filer; mysql -p«hunter2» jobs",
    "Authorization: «Bearer abc» was refused",
    "> Proxy-Authorization: «Basic c3ZjOmh1bnRlcjI=»\n> Accept: */*",
    'Authorization: «Digest username="svc", response="0f0f"»',
    "Cookie: «theme=dark; session=0f0f»\nHost: filer",
    "sent Bearer «a1b2c3d4» and Basic «c3ZjOmh1bnRlcjI=»",
    f"«eyJ{BODY}.eyJ{BODY}.{BODY}» has expired",
    f"-----BEGIN OPENSSH PRIVATE KEY-----«\n{BODY}\n{BODY}\n»-----END OPENSSH PRIVATE KEY-----\nis refused",
    f"-----BEGIN PRIVATE KEY-----«\n{BODY}\n{BODY}»",
    "POST https://hooks.slack.com/services/«T0/B0/abc» gave 404",
    *(f"using «{prefix}{BODY}»" for prefix in ("ghp_", "github_pat_", "glpat-", "xoxb-", "AKIA", "hf_", "hvs.", "sk-")),
]

DIAGNOSTICS = [
    "token expired",
    "password file missing",
    "token: expired, credentials: invalid",
    "cannot read the token: permission denied",
    "open /var/run/secrets/kubernetes.io/serviceaccount/token: no such file or directory",
    "/etc/passwd: Read-only file system",
    'secret "registry" not found',
    "password_file=/etc/site/password PWD=/root max_tokens=4096",
    "probe --token-file /etc/site/token --no-password --verbose",
    "--password is required",
    "Bearer token expired; Basic authentication failed; Basic realm=filer",
    "Authorization: missing",
    "NVRM: Xid (PCI:0000:1a:00): 79, pid=4242, name=python, GPU has fallen off the bus.",
    "GPU-8f6c2a1e-93b4-4d7a-b1c0-5e2f7a9d3c64 at 0000:1a:00.0, serial 1654922006536, VBIOS 96.00.74.00.01",
    "mlx5_0:1 P_Key=0x7fff pkey: 0xffff GUID 0x0c42a10300b1c2d4",
    "10.0.0.1@o2ib:10.0.0.2@o2ib:/scratch is not mounted",
    "https://filer.internal:8443/health?verbose=1 gave 503; write to ops@example.com",
    "https://registry.internal/@site/probe and http://[::1]:80/a@b",
    f"cannot pull docker://registry:5000/probe@sha256:{'0f' * 32} or probe:1.2@sha256:{'0f' * 32}",
    "getty@tty1.service failed; see journalctl -u getty",
    "memtest pass=3 fail=0, PASS: disk-0123456789abcdef0123, sig=9, key=rack",
    "-----BEGIN CERTIFICATE-----\nMIIB\n-----END CERTIFICATE-----",
    "",
]


@pytest.mark.parametrize("marked", LEAKS)
def test_a_credential_is_masked_and_what_surrounds_it_stays(marked):
    pieces = marked.replace("»", "«").split("«")
    expected = "***".join(pieces[::2])
    assert mask("".join(pieces)) == expected
    assert mask(expected) == expected


@pytest.mark.parametrize("text", DIAGNOSTICS)
def test_ordinary_diagnostics_stay_as_they_are(text):
    assert mask(text) == text


def test_any_password_goes_and_the_lines_around_it_stay():
    chance = random.Random(0)
    forms = ["https://svc:{}@filer/x", "?a=1&token={}", "A_SECRET={}", "password: {}", "--password {}", "curl -u a:{}"]
    forms += ['{{"apiKey": "{}"}}', "Authorization: Bearer {}", "Cookie: a=b; c={}"]
    for _ in range(2000):
        odd = "".join(chance.choices(string.punctuation + "az09é", k=chance.randrange(8)))
        form, before, after = chance.choice(forms), chance.choice(DIAGNOSTICS), chance.choice(DIAGNOSTICS)
        if form.startswith("{"):
            odd = odd.replace("\\", "\\\\").replace('"', '\\"')
        text = f"{before}\n{form.format(f'Zq{odd}Zq')}\n{after}"
        masked = mask(text)
        assert "Zq" not in masked, text
        assert masked.startswith(f"{before}\n"), text
        assert masked.endswith(f"\n{after}"), text


def cost_of(text):
    """This thread's alone. `timeit` stops the garbage collector, whose passes cost what other tests have left."""
    return min(timeit.repeat(lambda: mask(text), timer=time.thread_time, number=1, repeat=3))


def test_no_repetition_takes_more_than_linear_time():
    starts = ["", "token", "token=", "token='", "--token", "://", "a:", "curl ", "Cookie: ", "Bearer", "eyJ"]
    units = [" ", "a", "-", ":", "@", "\\", ",", "',", "=a:", "://a:", "token=", "token='", " --a", "curl "]
    units += ["cookie:a; ", "-eyJ", "BEGIN PRIVATE KEY-----", "curl -u"]
    for start, unit in [*(("", unit) for unit in units), *((start, unit) for start in starts for unit in " a,")]:
        short, long = (cost_of(start + unit * (length // len(unit)) + "\0") for length in (3000, 60_000))
        assert long / short < 80, (start, unit)  # 20 if every rule is linear, and up to 400 if one is quadratic


def test_of_a_flood_both_ends_are_kept_and_no_part_of_a_credential_between_them():
    masked = mask("first\n" + f"https://svc:{'Z' * 5000}@filer {'.' * 2000}\n" * 10_000 + "last")
    assert (masked[:5], masked[-4:], "Z" in masked) == ("first", "last", False)
    assert len(masked) < 200_000
