import logging

import pytest

from midharness.cli.reporting import user_facing
from midharness.core.errors import DataError


def test_an_error_cannot_steer_the_terminal(capsys, monkeypatch):
    for name in "midharness", "midharness_eval":
        for attribute in "handlers", "propagate", "level":
            logger = logging.getLogger(name)
            monkeypatch.setattr(logger, attribute, getattr(logger, attribute))

    with pytest.raises(SystemExit), user_facing():
        raise DataError("Run \x1b[2Jone is damaged.\nRepair it.")

    assert "Run \\x1b[2Jone is damaged.\nRepair it." in capsys.readouterr().err
