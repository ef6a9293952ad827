# Prometheus alert rules for a pool. Name this file under `rule_files`.
groups:
  - name: worker-pool
    rules:
      - alert: WorkerPoolLoginRefused
        expr: increase(worker_pool_turn_errors_total{code="auth"}[10m]) > 0
        annotations:
          summary: A provider refuses an agent's login. Log the CLI in again, or renew its key.
      - alert: WorkerPoolTurnsFail
        expr: increase(worker_pool_turns_total{outcome="failed"}[10m]) > 3
        annotations:
          summary: Turns are failing. `worker-pool list` shows each session's last error.
      - alert: WorkerPoolSendsFail
        expr: increase(worker_pool_deliveries_total{status="failed"}[10m]) > 0
        annotations:
          summary: The chat platform has refused messages.
      - alert: WorkerPoolPromptsWait
        expr: histogram_quantile(0.9, rate(worker_pool_prompt_wait_seconds_bucket[15m])) > 120
        for: 15m
        annotations:
          summary: One prompt in ten waits for over two minutes. Check `max_live`.
      - alert: WorkerPoolSuspendIsStuck
        expr: worker_pool_oldest_pending_suspend_seconds > 1800
        annotations:
          summary: A suspend has waited half an hour for a turn. `worker-pool top` shows its step.
      - alert: WorkerPoolWorkersAreLate
        expr: increase(worker_pool_backstops_total[10m]) > 0
        annotations:
          summary: A worker did not exit in time, and was sent a signal.
