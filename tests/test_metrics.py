import re
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from tests.support.seat import free_port

ALERTS = (Path(__file__).parents[1] / "ops/alerts.yml").read_text()


def test_each_series_that_an_alert_selects_is_there_from_the_start(seat):
    port = free_port()
    seat.configure(metrics={"listen": f"127.0.0.1:{port}"})
    page = seat.serve().http.get(f"http://127.0.0.1:{port}/metrics").text
    samples = (sample for family in text_string_to_metric_families(page) for sample in family.samples)
    served = {(sample.name, *label) for sample in samples for label in sample.labels.items()}
    selectors = re.findall(r'(router_\w+)\{(\w+)=~?"(.*?)"', ALERTS)
    selected = {(name, label, value) for name, label, values in selectors for value in values.split("|")}
    assert selected and selected - served == set()
