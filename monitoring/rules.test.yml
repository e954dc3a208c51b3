rule_files: [rules.yml]
tests:
  - name: a worker that stops scoring, and one whose metrics vanish
    interval: 1m
    input_series:
      - { series: 'sepsis_ready{instance="a"}', values: "1 1 0 0 0 stale" }
    promql_expr_test:
      - { expr: 'count(ALERTS{alertname="SepsisNotScoring"})', eval_time: 1m, exp_samples: [] }
      - expr: 'count(ALERTS{alertname="SepsisNotScoring",alertstate="firing"})'
        eval_time: 4m
        exp_samples: [{ value: 1 }]
      - expr: 'count(ALERTS{alertname="SepsisNotScoring",alertstate="firing"})'
        eval_time: 9m
        exp_samples: [{ value: 1 }]
  - name: one idle worker is not a silent feed
    interval: 1m
    input_series:
      - { series: 'sepsis_feed_silence_seconds{instance="a",topic="s.vitals"}', values: "9999x5" }
      - { series: 'sepsis_feed_silence_seconds{instance="b",topic="s.vitals"}', values: "3 3 999 999" }
    promql_expr_test:
      - { expr: 'count(ALERTS{alertname="SepsisVitalsSilent"})', eval_time: 1m, exp_samples: [] }
      - expr: 'count(ALERTS{alertname="SepsisVitalsSilent"})'
        eval_time: 3m
        exp_samples: [{ value: 1 }]
  - name: Redis is warned of while it still has room
    interval: 1m
    input_series:
      - { series: 'sepsis_redis_memory_ratio{instance="a"}', values: "0.705+0.01x25" }
    promql_expr_test:
      - { expr: 'count(ALERTS{alertname="SepsisRedisFilling"})', eval_time: 9m, exp_samples: [] }
      - expr: 'count(ALERTS{alertname="SepsisRedisFilling",alertstate="firing"})'
        eval_time: 16m
        exp_samples: [{ value: 1 }]
  - name: a shadow that scores does not hide that no live worker does
    interval: 1m
    input_series:
      - { series: 'sepsis_shadow_ready{instance="a"}', values: "1x5" }
    promql_expr_test:
      - expr: 'count(ALERTS{alertname="SepsisNotScoring",alertstate="firing"})'
        eval_time: 3m
        exp_samples: [{ value: 1 }]
  - name: one worker that sees a disagreement is enough, and so is one refused page
    interval: 1m
    input_series:
      - { series: 'sepsis_workers_disagree{instance="a"}', values: "0 0 1" }
      - { series: 'sepsis_workers_disagree{instance="b"}', values: "0 0 0" }
      - { series: 'sepsis_pager_refused_total{receiver="ehr"}', values: "0 0 1" }
    promql_expr_test:
      - { expr: 'count(ALERTS{alertname=~".*(Disagree|Refused)"})', eval_time: 1m, exp_samples: [] }
      - expr: 'count(ALERTS{alertname=~".*(Disagree|Refused)"})'
        eval_time: 2m
        exp_samples: [{ value: 2 }]
  - name: only the variable and setting that have drifted are named
    interval: 1m
    input_series:
      - { series: 'sepsis_drift_samples_total{setting="ward",variable="Temp",band="over"}', values: "0+6x180" }
      - { series: 'sepsis_drift_samples_total{setting="ward",variable="Temp",band="within"}', values: "0+4x180" }
      - { series: 'sepsis_drift_samples_total{setting="ward",variable="HR",band="over"}', values: "0+1x180" }
      - { series: 'sepsis_drift_samples_total{setting="ward",variable="HR",band="within"}', values: "0+9x180" }
      - series: 'sepsis_drift_samples_total{setting="icu",variable="Temp",band="within"}'
        values: "0+90x180"
    promql_expr_test:
      - expr: 'count by (setting, variable) (ALERTS{alertname="SepsisDrift",alertstate="firing"})'
        eval_time: 3h
        exp_samples: [{ labels: '{setting="ward",variable="Temp"}', value: 1 }]
