# Prometheus alerting rules. Scrape the services as jobs sepsis-worker, sepsis-bridge and
# sepsis-pager. docs/runbook.md has a row for each alert.
groups:
  - name: sepsis
    rules:
      - alert: SepsisNotScoring
        expr: (max(sepsis_ready) == 0) or absent(sepsis_ready)
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "No worker is scoring. No sepsis alert can be raised." }
      - alert: SepsisWorkerStuck
        expr: sepsis_ready == 0 and sepsis_partitions > 0
        for: 2m
        labels: { severity: critical }
        annotations: { summary: "A worker holds partitions and is not scoring them." }
      - alert: SepsisServiceDown
        expr: up{job=~"sepsis-.*"} == 0
        for: 2m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.job }} does not answer." }
      - alert: SepsisBehind
        expr: sepsis_behind_seconds > 60
        for: 2m
        labels: { severity: critical }
        annotations: { summary: "Events wait over a minute to be scored." }
      - alert: SepsisWorkersDisagree
        expr: max(sepsis_workers_disagree) > 0
        labels: { severity: critical }
        annotations: { summary: "Live workers decide by different models or policies." }
      - alert: SepsisRedisFilling
        expr: max(sepsis_redis_memory_ratio) > 0.8
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "Redis is over 80% full. When it is full, nothing is scored." }
      - alert: SepsisVitalsSilent
        expr: min(sepsis_feed_silence_seconds{topic=~".*[.]vitals"}) > 900
        labels: { severity: critical }
        annotations: { summary: "No vital sign has come for 15 minutes." }
      - alert: SepsisFeedSilent
        expr: min by (topic) (sepsis_feed_silence_seconds{topic!~".*[.]vitals"}) > 4 * 3600
        labels: { severity: warning }
        annotations: { summary: "Nothing has come on {{ $labels.topic }} for 4 hours." }
      - alert: SepsisEventsGone
        expr: sepsis_kafka_gaps_total > 0
        labels: { severity: critical }
        annotations: { summary: "Kafka no longer held events that Redis lacked." }
      - alert: SepsisEngineErrors
        expr: increase(sepsis_engine_errors_total[15m]) > 0
        labels: { severity: warning }
        annotations: { summary: "The engine failed on some messages." }
      - alert: SepsisManyRejections
        expr: sum(rate(sepsis_rejections_total[15m])) / sum(rate(sepsis_records_total[15m])) > 0.05
        for: 15m
        labels: { severity: warning }
        annotations: { summary: "Over 5 rejections for every 100 messages." }
      - alert: SepsisAlertSurge
        expr: >-
          sum(increase(sepsis_alerts_total{kind="raised"}[6h]))
          > 10 + 3 * sum(increase(sepsis_alerts_total{kind="raised"}[7d] offset 6h)) / 28
        labels: { severity: warning }
        annotations: { summary: "Alerts come at three times last week's rate." }
      - alert: SepsisDrift
        expr: >-
          sum by (setting, variable, band) (increase(sepsis_drift_samples_total{band!="within"}[1d]))
          / on (setting, variable) group_left ()
          (sum by (setting, variable) (increase(sepsis_drift_samples_total[1d])) > 200) > 0.35
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: >-
            Over 35% of {{ $labels.variable }} is {{ $labels.band }} its training range
            in the {{ $labels.setting }} setting.
      - alert: SepsisBridgeRefusing
        expr: sum(increase(sepsis_bridge_messages_total{outcome=~"refused|unavailable"}[15m])) > 10
        labels: { severity: warning }
        annotations: { summary: "The bridge is refusing messages." }
      - alert: SepsisNoPager
        expr: (sum(sepsis_pager_active) < 1) or absent(sepsis_pager_active)
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "No pager is delivering alerts." }
      - alert: SepsisPagesWaiting
        expr: sepsis_pager_oldest_waiting_seconds > 120
        labels: { severity: critical }
        annotations: { summary: "Pages for {{ $labels.receiver }} are not getting through." }
      - alert: SepsisPagesRefused
        expr: increase(sepsis_pager_refused_total[30m]) > 0
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.receiver }} has refused pages for good." }
