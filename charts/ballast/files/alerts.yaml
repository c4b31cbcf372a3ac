# Rules on the operator's series drop its `pod` and `instance`, so that a takeover does not start an alert's wait anew.
groups:
  - name: ballast
    rules:
      - alert: BallastNoActiveOperator
        expr: absent(ballast_operator_active == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: >-
            No Ballast operator is active, so no lost leader is replaced.
      - alert: BallastClusterHalted
        expr: max by (namespace, storage_cluster) (ballast_cluster_halted) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: >-
            The operator refuses to act on {{ $labels.namespace }}/{{ $labels.storage_cluster }}. `ballast status` says why.
      - alert: BallastPossibleLoss
        expr: max by (namespace, storage_cluster) (ballast_cluster_condition{type="PossibleLoss"}) == 1
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $labels.namespace }}/{{ $labels.storage_cluster }} may have lost acknowledged writes.
      - alert: BallastNoLeader
        expr: max by (namespace, storage_cluster, kind) (ballast_groups_without_leader) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $value }} {{ $labels.kind }}s of {{ $labels.namespace }}/{{ $labels.storage_cluster }} have no leader and take no writes.
      - alert: BallastDiskFull
        expr: max by (namespace, storage_cluster, node) (ballast_disk_full) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $labels.namespace }}/{{ $labels.node }} refuses writes, since its disk is full.
      - alert: BallastNodeDown
        expr: max by (namespace, storage_cluster, node) (ballast_node_up) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            The operator does not reach {{ $labels.namespace }}/{{ $labels.node }}.
      - alert: BallastUnderReplicated
        expr: max by (namespace, storage_cluster, kind) (ballast_groups_under_replicated) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $value }} {{ $labels.kind }}s of {{ $labels.namespace }}/{{ $labels.storage_cluster }} have replicas that are not in sync.
      - alert: BallastAtMinInSync
        expr: max by (namespace, storage_cluster, kind) (ballast_groups_at_min_in_sync) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            One more loss would stop writes to {{ $value }} {{ $labels.kind }}s of {{ $labels.namespace }}/{{ $labels.storage_cluster }}.
      - alert: BallastSpecNotApplied
        expr: max by (namespace, storage_cluster) (ballast_cluster_condition{type="Applied"}) == 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: >-
            Part of the spec of {{ $labels.namespace }}/{{ $labels.storage_cluster }} is not in effect. Its condition Applied says why.
      - alert: BallastResourcesNotReady
        expr: max by (namespace, storage_cluster, kind) (ballast_resources_not_ready) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $value }} {{ $labels.kind }} resources of {{ $labels.namespace }}/{{ $labels.storage_cluster }} are not Ready.
      - alert: BallastDiskFilling
        expr: max by (namespace, storage_cluster, node) (1 - ballast_disk_free_bytes / ballast_disk_bytes) > 0.85
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            The disk of {{ $labels.namespace }}/{{ $labels.node }} is {{ $value | humanizePercentage }} full.
      - alert: BallastSlowDisk
        expr: |
          histogram_quantile(0.99,
            sum by (namespace, storage_cluster, node, le) (rate(ballast_disk_sync_seconds_bucket[5m]))) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            The slowest syncs of {{ $labels.namespace }}/{{ $labels.node }} take {{ $value | humanizeDuration }}.
      - alert: BallastKafkaErrors
        expr: |
          sum by (namespace, storage_cluster) (rate(ballast_kafka_errors_total[5m]))
            / sum by (namespace, storage_cluster) (rate(ballast_kafka_requests_total[5m])) > 0.2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $value | humanizePercentage }} of Kafka requests to {{ $labels.namespace }}/{{ $labels.storage_cluster }} fail.
      - alert: BallastMongoDBErrors
        expr: |
          sum by (namespace, storage_cluster) (rate(ballast_mongodb_errors_total[5m]))
            / sum by (namespace, storage_cluster) (rate(ballast_mongodb_requests_total[5m])) > 0.2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $value | humanizePercentage }} of MongoDB commands to {{ $labels.namespace }}/{{ $labels.storage_cluster }} fail.
      - alert: BallastConsumerFallingBehind
        expr: |
          max by (namespace, storage_cluster, group, topic) (ballast_consumer_lag_records) > 10000
            and max by (namespace, storage_cluster, group, topic) (deriv(ballast_consumer_lag_records[10m])) > 0
            and on (namespace, storage_cluster, group) ballast_consumer_members > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: >-
            Group {{ $labels.group }} of {{ $labels.namespace }}/{{ $labels.storage_cluster }} falls ever further behind on {{ $labels.topic }}.
      - alert: BallastChangesUnpublished
        expr: sum by (namespace, storage_cluster) (ballast_unpublished_changes) > 10000
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            Changes of {{ $labels.namespace }}/{{ $labels.storage_cluster }} wait for a change topic. A Collection's conditions say why.
      - alert: BallastFrequentElections
        expr: |
          sum by (namespace, storage_cluster) (increase(ballast_elections_total[10m])) > 3
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: >-
            Leaders of {{ $labels.namespace }}/{{ $labels.storage_cluster }} keep changing.
      - alert: BallastChunkMovesFailing
        expr: sum by (namespace, storage_cluster) (increase(ballast_failed_chunk_moves_total[30m])) > 3
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: >-
            Chunk moves of {{ $labels.namespace }}/{{ $labels.storage_cluster }} keep failing. config.changelog says why.
      - alert: BallastCertificateExpiring
        expr: |
          min by (namespace, storage_cluster) (ballast_certificate_expiry_timestamp_seconds) - time() < 7 * 86400
            unless on (namespace, storage_cluster) changes(ballast_certificate_expiry_timestamp_seconds[7d]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            A certificate of {{ $labels.namespace }}/{{ $labels.storage_cluster }} ends in {{ $value | humanizeDuration }} and has not been renewed.
