# Prometheus alert rules for `[metrics] listen`. Scrape it under the job name "router".
groups:
  - name: router
    rules:
      - alert: RouterDown
        expr: up{job="router"} == 0 or router_dispatcher_stuck == 1
        for: 2m
        annotations:
          summary: "The router is down or stuck. Run `router doctor`."
      - alert: RouterCannotStore
        expr: increase(router_refusals_total{cause="storage"}[10m]) > 0
        annotations:
          summary: "Webhooks are answered with 503. Run `router doctor`. Is the disk full?"
      - alert: RouterRefusesSignatures
        expr: increase(router_refusals_total{cause=~"bad_signature|no_signature|no_secret"}[15m]) > 3
        annotations:
          summary: "Webhooks fail their signature check. Do the forge and the router have the same secret?"
      - alert: RouterCannotReadWebhooks
        expr: increase(router_refusals_total{cause=~"not_json|too_deep|wrong_shape"}[15m]) > 0
        annotations:
          summary: "A signed webhook was refused for its body. The router's log says why."
      - alert: RouterHasDeadDeliveries
        expr: router_queue_depth{state="dead"} > 0
        annotations:
          summary: "See `router events list`, mend the cause, then run `router events retry`."
      - alert: RouterQueueIsOld
        expr: router_queue_oldest_age_seconds > 3600
        annotations:
          summary: "An event has waited for over an hour. `router sessions list` says why."
      - alert: RouterPollIsStale
        expr: router_poll_age_seconds > 900
        for: 5m
        annotations:
          summary: "{{ $labels.repo }} has had no good poll for 15 minutes."
      - alert: RouterRateLimitIsLow
        expr: router_rate_limit_remaining < 100
        for: 5m
        annotations:
          summary: "The token for {{ $labels.repo }} is nearly out of requests."
