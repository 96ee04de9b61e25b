import pytest

from factory_sites import real_config
from minutely import ConfigError


def test_a_misspelt_list_is_refused_rather_than_sent_to_everyone(make_site):
    def config(name):
        return f'{real_config()}\n[mail.lists.{name}]\nto = ["safety@example.com"]'

    sandbox = make_site(config("weekly_report"))
    for name in ("incident_reports", "Incident-Report", "incidents"):
        with pytest.raises(ConfigError, match=f"mail.lists.{name}: .* 'incident_report'"):
            sandbox.configure(config(name))
