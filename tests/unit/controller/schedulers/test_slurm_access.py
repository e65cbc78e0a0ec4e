import pytest

from nodeward_common.config import ConfigError, load_config
from nodeward_controller.schedulers.slurm.access import SlurmAccess

REST = 'rest_url = "http://127.0.0.1:6820"\nuser = "slurm"\ntoken_file = "file"\n'


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('conf = "absent"', "conf: cannot read"),
        ('user = "slurm"', "user is for slurmrestd, and needs rest_url"),
        ('rest_url = "http://127.0.0.1:6820"', "rest_url needs user and token_file"),
        (REST + 'conf = "file"', "not both"),
        (REST + 'ca_file = "file"', "ca_file needs a rest_url that starts with https://"),
        (REST + 'rest_version = "v0.0.37"', "rest_version: must be v0.0.38 or a later version"),
        (REST.replace("http://", ""), "rest_url: must be slurmrestd's address"),
        (REST.replace("6820", "port"), "rest_url: Port could not be cast"),
        (REST.replace("//", "//me:secret@"), "rest_url: must hold no user or password"),
        (REST.replace('"slurm"', r'"a\nb"'), "user: must be a Slurm user's name"),
    ],
)
def test_a_mistake_in_the_slurm_table_is_named(tmp_path, text, cause):
    (tmp_path / "file").touch()
    (tmp_path / "slurm.toml").write_text(text)
    with pytest.raises(ConfigError, match=cause):
        load_config(tmp_path / "slurm.toml", SlurmAccess)
