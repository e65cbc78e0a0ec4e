"""Which controller is chosen, and that a token goes to no other."""

import pytest

from nodeward import Invalid
from nodeward.api import contexts
from nodeward.api.settings import find_settings
from nodeward_common.runtime.local import DEFAULT_URL

LAB, USUAL, GIVEN = "https://lab.test", "https://usual.test", "https://given.test"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    for name in ("URL", "TOKEN", "CONTEXT", "CA_FILE"):
        monkeypatch.delenv(f"NODEWARD_{name}", raising=False)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setenv("STATE_DIRECTORY", str(tmp_path))
    (tmp_path / "admin.token").write_text("local\n")
    (folder := tmp_path / "nodeward/contexts").mkdir(parents=True)
    (folder / "lab.token").write_text("labs\r\n")
    (folder / "lab.toml").write_text(f'url = "{LAB}/"\r\ntoken_file = "lab.token"\r\n', encoding="utf-8-sig")
    return folder


@pytest.mark.parametrize(
    ("current", "variables", "url", "chosen"),
    [
        (False, {}, None, (DEFAULT_URL, "local")),
        (False, {"URL": USUAL}, None, (USUAL, "")),
        (True, {}, None, (LAB, "labs")),
        (True, {"TOKEN": "mine"}, None, (LAB, "mine")),
        (True, {"URL": USUAL}, None, (USUAL, "")),
        (True, {"URL": USUAL, "TOKEN": "mine"}, None, (USUAL, "mine")),
        (False, {"URL": USUAL, "TOKEN": "mine", "CONTEXT": "lab"}, None, (LAB, "labs")),
        (True, {}, GIVEN, (GIVEN, "")),
        (True, {"TOKEN": "mine"}, GIVEN, (GIVEN, "mine")),
        (True, {"URL": USUAL, "TOKEN": "mine"}, GIVEN, (GIVEN, "")),
    ],
)
def test_each_controller_gets_only_its_own_token(monkeypatch, current, variables, url, chosen):
    if current:
        contexts.use("lab")
    for name, value in variables.items():
        monkeypatch.setenv(f"NODEWARD_{name}", value)
    settings = find_settings(url, None, None, None)
    (address,) = settings.addresses
    assert (address.geturl(), settings.tokens_for(address)[0]) == chosen


@pytest.mark.parametrize(
    "url", ["", "lab:8470", "ftp://lab", "http://lab:x", "http://[lab", "http://a..b", "http://me:secret@lab"]
)
def test_a_bad_address_is_named_without_its_password(url):
    with pytest.raises(Invalid, match=r"^url (must look like|cannot hold)") as refusal:
        find_settings(url, None, None, None)
    assert "secret" not in str(refusal.value)


def test_a_mistake_in_a_context_names_the_file_and_the_key(folder):
    (folder / "lab.toml").write_text(f'url = "{LAB}"\ntoken_fiel = "x"\n')
    with pytest.raises(Invalid, match=r"lab\.toml: token_fiel: unknown key; did you mean token_file"):
        find_settings(None, None, None, "lab")
    with pytest.raises(Invalid, match="not a name for a context"):
        contexts.delete("../lab")


def test_a_user_with_no_home_gets_the_services_token(tmp_path, monkeypatch):
    for name in ("HOME", "STATE_DIRECTORY", "XDG_STATE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    monkeypatch.setattr("nodeward_common.runtime.local._SERVICE_FOLDER", tmp_path)
    settings = find_settings(None, None, None, None)
    assert settings.tokens_for(settings.addresses[0]) == ["local"]
