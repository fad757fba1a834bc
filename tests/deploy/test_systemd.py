"""The systemd units."""

import configparser

import pytest

from tests.deploy.helpers import DEPLOY, validate


def test_a_failed_run_is_not_retried_in_vain():
    unit = configparser.ConfigParser(interpolation=None)
    unit.read(DEPLOY / "systemd/bnsp@.service")
    assert unit["Service"]["Restart"] == "on-failure"
    assert unit["Service"]["RestartPreventExitStatus"] == "2 3 70"


@pytest.mark.service
def test_systemd_accepts_the_units(tmp_path):
    units = [DEPLOY / f"systemd/bnsp@study-pipeline.toml.{kind}" for kind in ("service", "timer")]
    folders = dict.fromkeys(["HOME", "XDG_RUNTIME_DIR"], str(tmp_path))
    done = validate("systemd-analyze", "verify", "--user", "--man=no", *units, **folders)
    # It only warns of a misspelt key.
    assert "bnsp@" not in done.stdout + done.stderr
