workflow: backlog
description: Turn an issue that is labelled `agent` into a pull request, or into a comment that says why not.
inputs:
  issue: integer
  title: string
  body: { type: string, default: "" }
outputs: [pull_request]

triggers:
  - webhook: { name: issues, secret: HOOK, scheme: github }
    # GitHub says `labeled`, and Gitea `label_updated`.
    when: >-
      event_type == 'issues' && event.action in ['opened', 'labeled', 'label_updated']
      && event.issue.state == 'open' && 'agent' in event.issue.labels.pluck('name')
    key: ${{ event.issue.number }}
    inputs:
      issue: ${{ event.issue.number }}
      title: ${{ event.issue.title }}
      body: "${{ has(event.issue.body) ? event.issue.body : '' }}"

concurrency: 2
start: propose
finally: explain

activities:
  propose:
    reads: [issue, title, body]
    writes:
      branch: string
      summary: string
      receipt: string
      pull_request: string
      why: { type: string, default: It reached one of its limits. }
    steps:
      - id: fix
        call: backlog.fix
        with: { issue: "${{ issue }}", title: "${{ title }}", body: "${{ body }}" }
        set: { branch: "${{ result.branch }}", summary: "${{ result.summary }}" }
        on_error: { set: { why: "${{ error.message }}" }, to: fail }
      # Only a run that has finished has a receipt, which is why the fix is a run of its own.
      - id: sign
        call: core.receipt
        set: { receipt: "${{ result.markdown }}" }
        on_error: { set: { why: "${{ error.message }}" }, to: fail }
      - id: open
        call: forge.propose
        with:
          issue: ${{ issue }}
          branch: ${{ branch }}
          title: ${{ title }}
          summary: ${{ summary }}
          receipt: ${{ receipt }}
        retry: { attempts: 3, backoff: 10s }
        set: { pull_request: "${{ result.json.url }}" }
        on_error: { set: { why: "${{ error.message }}" }, to: fail }

  explain:
    reads: [issue, why]
    steps:
      - id: comment
        when: run.status == 'failed'
        call: forge.comment
        with: { issue: "${{ issue }}", body: "${{ why }}" }
        retry: { attempts: 3, backoff: 10s }
