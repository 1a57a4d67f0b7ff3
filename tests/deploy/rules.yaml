# For `promtool test rules`. A test with no `exp_alerts` expects silence.
rule_files: [../../deploy/prometheus/rules.yaml]
evaluation_interval: 1m

tests:
  - name: A severe drift pages at once, once, and ends when it has cleared
    interval: 1m
    input_series:
      - series: driftline_drift_share_ratio{instance="a:9464", model="m", reference="r", cause="unexplained", severity="severe"}
        values: _x5 0.25 0.25 stale
      - series: driftline_drift_share_ratio{instance="a:9464", model="m", reference="r", cause="model", severity="severe"}
        values: _x7 0.25x30 stale
      - series: driftline_drift_share_ratio{instance="a:9464", model="m", reference="r", cause="tokenizer", severity="mild"}
        values: _x5 0.1x30 stale
      - series: driftline_drift_start_time_seconds{instance="a:9464", model="m", reference="r", cause="model"}
        values: _x7 240x30 stale
      - series: driftline_replica_drift{instance="a:9464", model="m", reference="r", cause="model", replica="pod-3"}
        values: _x7 1x30 stale
    alert_rule_test:
      - {eval_time: 4m, alertname: DriftlineSevereDrift}
      - eval_time: 7m
        alertname: DriftlineSevereDrift
        exp_alerts:
          - exp_labels: {severity: page, instance: "a:9464", model: m, reference: r}
            exp_annotations:
              summary: m gives wrong answers in 25% of checked traffic.
              description: "Cause: model, since 1970-01-01 00:04:00 +0000 UTC, on replica pod-3. The page on the admin port says why, and what to do."
              runbook: docs/runbook.md#driftlineseveredrift
      - {eval_time: 30m, alertname: DriftlineMildDrift}
      - {eval_time: 42m, alertname: DriftlineSevereDrift}

  - name: A mild drift opens a ticket after 15 minutes, and pages nobody
    interval: 1m
    input_series:
      - series: driftline_drift_share_ratio{instance="a:9464", model="m", reference="r", cause="tokenizer", severity="mild"}
        values: 0.1x20
      - series: driftline_drift_start_time_seconds{instance="a:9464", model="m", reference="r", cause="tokenizer"}
        values: 0x20
    alert_rule_test:
      - {eval_time: 14m, alertname: DriftlineMildDrift}
      - {eval_time: 15m, alertname: DriftlineSevereDrift}
      - eval_time: 15m
        alertname: DriftlineMildDrift
        exp_alerts:
          - exp_labels: {severity: ticket, instance: "a:9464", model: m, reference: r}
            exp_annotations:
              summary: m differs mildly from its reference in 10% of checked traffic.
              description: "Cause: tokenizer, since 1970-01-01 00:00:00 +0000 UTC. The page on the admin port says why, and what to do."
              runbook: docs/runbook.md#driftlinemilddrift

  - name: Traffic with no verdict is blind. An idle, unwatched or excluded model is not
    interval: 1m
    input_series:
      - series: driftline_shadows_total{instance="a:9464", model="blind", reference="r", outcome="skipped", reason="unknown_model"}
        values: 0+100x60
      - series: driftline_shadows_total{instance="a:9464", model="fine", reference="r", outcome="compared", reason="scored"}
        values: 0+100x60
      - series: driftline_verdict{instance="a:9464", model="fine", reference="r", verdict="ok"}
        values: 1x60
      - series: driftline_verdict{instance="a:9464", model="blind", reference="r", verdict="ok"}
        values: 0x60
      - series: driftline_shadows_total{instance="a:9464", model="idle", reference="r", outcome="compared", reason="scored"}
        values: 500x60
      - series: driftline_shadows_total{instance="a:9464", model="unwatched", reference="none", outcome="skipped", reason="no_reference"}
        values: 0+100x60
      - series: driftline_shadows_total{instance="a:9464", model="private", reference="r", outcome="skipped", reason="excluded"}
        values: 0+100x60
    alert_rule_test:
      - {eval_time: 30m, alertname: DriftlineBlind}
      - eval_time: 32m
        alertname: DriftlineBlind
        exp_alerts:
          - exp_labels: {severity: ticket, instance: "a:9464", model: blind, reference: r}
            exp_annotations:
              summary: blind has traffic, but has had no verdict against r for 30 minutes.
              description: A fault may go unseen. The page on the admin port says why.
              runbook: docs/runbook.md#driftlineblind

  - name: A target that stops answering is reported, and another job's is not
    interval: 1m
    input_series:
      - {series: 'up{job="j", instance="a"}', values: 1x9 0x20}
      - {series: 'driftline_build_info{job="j", instance="a"}', values: 1x9 stale}
      - {series: 'up{job="other", instance="b"}', values: 0x30}
    alert_rule_test:
      - {eval_time: 14m, alertname: DriftlineNotScraped}
      - eval_time: 15m
        alertname: DriftlineNotScraped
        exp_alerts:
          - exp_labels: {severity: ticket, job: j, instance: a}
            exp_annotations: &not_scraped
              summary: Prometheus gets no metrics from Driftline.
              description: No drift would be reported. If the relay is down too, clients get no answers.
              runbook: docs/runbook.md#driftlinenotscraped

  - name: So is having no target at all
    interval: 1m
    alert_rule_test:
      - eval_time: 5m
        alertname: DriftlineNotScraped
        exp_alerts: [{exp_labels: {severity: ticket}, exp_annotations: *not_scraped}]

  - name: Failed shadows are loss, however few are sampled. Sampling itself is not
    interval: 1m
    input_series:
      - series: driftline_shadows_total{model="m", reference="busy", outcome="compared", reason="scored"}
        values: 0+1x40
      - series: driftline_shadows_total{model="m", reference="busy", outcome="skipped", reason="reference_busy"}
        values: 0+9000x40
      - series: driftline_shadows_total{model="m", reference="busy", outcome="dropped", reason="worker_lost"}
        values: 4x40
      - series: driftline_shadows_total{model="m", reference="ill", outcome="compared", reason="scored"}
        values: 0+30x40
      - series: driftline_shadows_total{model="m", reference="ill", outcome="skipped", reason="not_sampled"}
        values: 0+9000x40
      - series: driftline_shadows_total{model="m", reference="ill", outcome="failed", reason="timeout"}
        values: 0+10x40
    alert_rule_test:
      - {eval_time: 15m, alertname: DriftlineShadowsLost}
      - eval_time: 20m
        alertname: DriftlineShadowsLost
        exp_alerts:
          - exp_labels: {severity: ticket, reference: ill}
            exp_annotations:
              summary: 25% of the shadows for ill are dropped or fail.
              description: Clients are not affected. Verdicts rest on less evidence.
              runbook: docs/runbook.md#driftlineshadowslost

  - name: The primary's own errors page. Clients' errors, and a stray name's, do not
    interval: 1m
    input_series:
      - series: driftline_requests_total{instance="a", model="m", backend="primary", endpoint="chat"}
        values: 0+100x40
      - series: driftline_request_errors_total{instance="a", model="m", backend="primary", error="400"}
        values: 0+50x40
      - series: driftline_request_errors_total{instance="a", model="m", backend="primary", error="503"}
        values: 0x20 0+20x20
      - series: driftline_requests_total{instance="b", model="m", backend="primary", endpoint="chat"}
        values: 0+9000x40
      - series: driftline_requests_total{instance="b", model="other", backend="primary", endpoint="chat"}
        values: 0+2x40
      - series: driftline_request_errors_total{instance="b", model="other", backend="primary", error="500"}
        values: 0+2x40
    alert_rule_test:
      - {eval_time: 26m, alertname: DriftlinePrimaryErrors}
      - eval_time: 30m
        alertname: DriftlinePrimaryErrors
        exp_alerts:
          - exp_labels: {severity: page, instance: a, model: m}
            exp_annotations:
              summary: The primary fails 20% of the requests for m.
              description: Clients get these errors. They are 5xx replies, timeouts, and broken or refused connections.
              runbook: docs/runbook.md#driftlineprimaryerrors

  - name: A relay that lags or is at a limit pages. One that refuses oversized bodies does not
    interval: 1m
    input_series:
      - {series: 'driftline_relay_lag_seconds_bucket{instance="slow", le="0.05"}', values: 0+600x10 6500+500x20}
      - {series: 'driftline_relay_lag_seconds_bucket{instance="slow", le="1"}', values: 0+600x31}
      - {series: 'driftline_relay_lag_seconds_bucket{instance="slow", le="+Inf"}', values: 0+600x31}
      - {series: 'driftline_refused_requests_total{instance="full", limit="open_requests"}', values: 0x10 5+5x20}
      - {series: 'driftline_refused_requests_total{instance="fine", limit="request_too_large"}', values: 0+5x31}
    alert_rule_test:
      - {eval_time: 20m, alertname: DriftlineOverloaded}
      - eval_time: 25m
        alertname: DriftlineOverloaded
        exp_alerts:
          - exp_labels: {severity: page, instance: slow}
            exp_annotations: &overloaded
              summary: Driftline's relay delays or refuses requests.
              description: Work waits over 50 ms for it, or it is at a limit. Clients notice.
              runbook: docs/runbook.md#driftlineoverloaded
          - {exp_labels: {severity: page, instance: full}, exp_annotations: *overloaded}

  - name: A store that keeps failing opens a ticket, and one failure does not
    interval: 1m
    input_series:
      - {series: 'driftline_store_errors_total{instance="once"}', values: 0 1x30}
      - {series: 'driftline_store_errors_total{instance="full"}', values: 0+60x30}
    alert_rule_test:
      - {eval_time: 15m, alertname: DriftlineStoreFailing}
      - eval_time: 17m
        alertname: DriftlineStoreFailing
        exp_alerts:
          - exp_labels: {severity: ticket, instance: full}
            exp_annotations:
              summary: Driftline cannot write its store.
              description: Findings and history are lost, and a restart would lose the verdicts. Clients are not affected.
              runbook: docs/runbook.md#driftlinestorefailing

  - name: A queue that stays down opens a ticket, and a restart of it does not
    interval: 1m
    input_series:
      - {series: 'driftline_queue_up{instance="restarted"}', values: 1 0 0 1x10}
      - {series: 'driftline_queue_up{instance="cut off"}', values: 1 0x12}
    alert_rule_test:
      - {eval_time: 4m, alertname: DriftlineQueueDown}
      - eval_time: 7m
        alertname: DriftlineQueueDown
        exp_alerts:
          - exp_labels: {severity: ticket, instance: cut off}
            exp_annotations:
              summary: Driftline cannot use Redis.
              description: Shadows are dropped, and a fault may go unseen. Clients are not affected.
              runbook: docs/runbook.md#driftlinequeuedown
