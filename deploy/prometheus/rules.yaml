# docs/runbook.md has a section for each alert. Route `severity: page` to a pager, and `ticket` to a queue.
groups:
  - name: driftline.records
    rules:
      - record: driftline:shadows:rate10m
        expr: sum without (reason) (rate(driftline_shadows_total[10m]))

      - record: driftline:coverage:ratio10m
        expr: |
          sum without (outcome) (driftline:shadows:rate10m{outcome="compared"})
          / sum without (outcome) (driftline:shadows:rate10m)

      # Skipped shadows are in neither sum: sampling is not loss.
      - record: driftline:lost_shadows:ratio10m
        expr: |
          sum without (model, outcome) (driftline:shadows:rate10m{outcome=~"dropped|failed"})
          / sum without (model, outcome) (driftline:shadows:rate10m{outcome!="skipped"})

      - record: driftline:primary_requests:rate5m
        expr: sum without (backend, endpoint) (rate(driftline_requests_total{backend="primary"}[5m]))

      # A 4xx, or a client that leaves, is not the primary's fault.
      - record: driftline:primary_errors:rate5m
        expr: |
          sum without (backend, error) (
            rate(driftline_request_errors_total{backend="primary", error=~"5..|unreachable|timeout|broken"}[5m])
          )

      - record: driftline:relay_lag_seconds:p99_5m
        expr: histogram_quantile(0.99, rate(driftline_relay_lag_seconds_bucket[5m]))

  - name: driftline.alerts
    rules:
      # No `for`: the verdict is itself a sequential test. The range rides out a restart. The cause is no
      # label, or one drift would page again when `unexplained` gets its name.
      - alert: DriftlineSevereDrift
        expr: max without (cause, severity) (max_over_time(driftline_drift_share_ratio{severity="severe"}[3m]))
        labels:
          severity: page
        annotations:
          summary: >-
            {{ $labels.model }} gives wrong answers in {{ $value | humanizePercentage }} of checked traffic.
          description: &causes >-
            {{- $pair := printf "instance=%q, model=%q, reference=%q" $labels.instance $labels.model $labels.reference -}}
            {{- range printf "driftline_drift_start_time_seconds{%s}" $pair | query -}}
            Cause: {{ .Labels.cause }}, since {{ .Value | humanizeTimestamp }}
            {{- range printf "driftline_replica_drift{%s, cause=%q}" $pair .Labels.cause | query -}}
            , on replica {{ .Labels.replica }}
            {{- end }}.
            {{ end -}}
            The page on the admin port says why, and what to do.
          runbook: docs/runbook.md#driftlineseveredrift

      - alert: DriftlineMildDrift
        expr: |
          max without (cause, severity) (max_over_time(driftline_drift_share_ratio{severity="mild"}[3m]))
          unless max without (cause, severity) (max_over_time(driftline_drift_share_ratio{severity="severe"}[3m]))
        for: 15m
        labels:
          severity: ticket
        annotations:
          summary: >-
            {{ $labels.model }} differs mildly from its reference in {{ $value | humanizePercentage }} of checked traffic.
          description: *causes
          runbook: docs/runbook.md#driftlinemilddrift

      # Traffic that was not meant to be checked, or had no answer, cannot earn a verdict. Nor can a trickle.
      - alert: DriftlineBlind
        expr: |
          sum without (outcome, reason) (
            increase(driftline_shadows_total{
              reference!="none", reason!~"excluded|opted_out|primary_error|client_left"
            }[30m])
          ) > 30
          unless ignoring (verdict) driftline_verdict{verdict!="inconclusive"} == 1
        for: 30m
        labels:
          severity: ticket
        annotations:
          summary: >-
            {{ $labels.model }} has traffic, but has had no verdict against {{ $labels.reference }} for 30 minutes.
          description: A fault may go unseen. The page on the admin port says why.
          runbook: docs/runbook.md#driftlineblind

      - alert: DriftlineNotScraped
        expr: |
          (up == 0 and on (job, instance) max_over_time(driftline_build_info[1d]))
          or on () absent(driftline_build_info)
        for: 5m
        labels:
          severity: ticket
        annotations:
          summary: Prometheus gets no metrics from Driftline.
          description: No drift would be reported. If the relay is down too, clients get no answers.
          runbook: docs/runbook.md#driftlinenotscraped

      - alert: DriftlineShadowsLost
        expr: driftline:lost_shadows:ratio10m > 0.1
        for: 15m
        labels:
          severity: ticket
        annotations:
          summary: >-
            {{ $value | humanizePercentage }} of the shadows for {{ $labels.reference }} are dropped or fail.
          description: Clients are not affected. Verdicts rest on less evidence.
          runbook: docs/runbook.md#driftlineshadowslost

      # The last clause keeps a rarely used name, such as `other`, from paging by itself.
      - alert: DriftlinePrimaryErrors
        expr: |
          driftline:primary_errors:rate5m / driftline:primary_requests:rate5m > 0.05
          and driftline:primary_errors:rate5m * 300 >= 5
          and ignoring (model) group without (model) (
            sum without (model) (driftline:primary_errors:rate5m)
            / sum without (model) (driftline:primary_requests:rate5m) > 0.01
          )
        for: 5m
        labels:
          severity: page
        annotations:
          summary: >-
            The primary fails {{ $value | humanizePercentage }} of the requests for {{ $labels.model }}.
          description: Clients get these errors. They are 5xx replies, timeouts, and broken or refused connections.
          runbook: docs/runbook.md#driftlineprimaryerrors

      - alert: DriftlineOverloaded
        expr: |
          driftline:relay_lag_seconds:p99_5m > 0.05
          or sum without (limit) (rate(driftline_refused_requests_total{limit=~"open_requests|memory|connections"}[5m])) > 0
        for: 10m
        labels:
          severity: page
        annotations:
          summary: Driftline's relay delays or refuses requests.
          description: Work waits over 50 ms for it, or it is at a limit. Clients notice.
          runbook: docs/runbook.md#driftlineoverloaded

      - alert: DriftlineStoreFailing
        expr: rate(driftline_store_errors_total[5m]) > 0
        for: 15m
        labels:
          severity: ticket
        annotations:
          summary: Driftline cannot write its store.
          description: Findings and history are lost, and a restart would lose the verdicts. Clients are not affected.
          runbook: docs/runbook.md#driftlinestorefailing

      # Of the monitor, or of any relay or worker.
      - alert: DriftlineQueueDown
        expr: driftline_queue_up == 0
        for: 5m
        labels:
          severity: ticket
        annotations:
          summary: Driftline cannot use Redis.
          description: Shadows are dropped, and a fault may go unseen. Clients are not affected.
          runbook: docs/runbook.md#driftlinequeuedown
