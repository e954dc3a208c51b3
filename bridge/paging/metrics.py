"""The pager's metrics. docs/paging.md describes them."""

from prometheus_client import CollectorRegistry, Counter, Gauge


class Metrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"sepsis_pager_{name}", text, labels, registry=registry)

        def gauge(name: str, text: str, *labels: str) -> Gauge:
            return Gauge(f"sepsis_pager_{name}", text, labels, registry=registry)

        self.records = counter("records", "Alerts and answers read", "outcome")
        self.sent = counter("sent", "Pages delivered", "receiver", "kind")
        self.failures = counter("failures", "Deliveries to be tried again", "receiver")
        self.refused = counter("refused", "Pages that a receiver turned down for good", "receiver")
        self.dropped = counter("dropped", "Late pages that were no longer needed", "receiver")
        self.risks = counter("risks", "Current risks sent to a flowsheet", "receiver", "outcome")
        self.waiting = gauge("waiting", "Pages not yet delivered", "receiver")
        self.oldest = gauge("oldest_waiting_seconds", "The longest wait among them", "receiver")
        self.lag = gauge("lag", "Alerts and answers not yet read")
        self.active = gauge("active", "1 for the pager at work, 0 for one standing by")
        self.silent = gauge("silent_trial", "1 while no receiver is configured")
