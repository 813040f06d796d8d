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
workspace:
  base: origin/main
  branch: fix/${{ issue }}
sandbox: backlog
limits: { cost_usd: 5, wait: 12h }
start: fix
finally: explain

activities:
  fix:
    reads: [issue, title, body]
    writes:
      attempts: { type: integer, default: 0 }
      passed: { type: boolean, default: false }
      summary: { type: string, default: "" }
      why: { type: string, default: It reached one of its limits. }
    steps:
      - id: until-green
        while: "!passed && attempts < 3"
        max: 3
        steps:
          - id: edit
            agent: |
              Fix issue #${{ issue }}, and end with a summary for its pull request.

              ${{ attempts == 0 ? title + '\n\n' + body : why }}
            conversation: fix
            harness_tools: [Read, Glob, Grep, Edit, Write, Bash]
            set: { summary: "${{ result.reply }}" }
            on_error: { set: { why: "${{ error.message }}" }, to: fail }
          # Troth runs the tests, so passing them is not the agent's word.
          - id: test
            run: [sh, -c, 'make test > "$0" 2>&1; code=$?; tail -n 40 "$0"; exit $code', "${{ run.dir }}/test.log"]
            ok: any
            idempotent: true
            timeout: 30m
            set:
              passed: ${{ result.exit_code == 0 }}
              attempts: ${{ attempts + 1 }}
              why: "The tests fail:\n${{ result.stdout }}"
    next:
      - { when: passed, to: propose }
      - { to: fail, message: "${{ why }}" }

  propose:
    reads: [issue, title, summary]
    writes:
      pull_request: string
      why: { type: string, default: It reached one of its limits. }
    steps:
      - id: commit
        run: [sh, -c, "git add --all && { git diff --cached --quiet || git commit --quiet --file -; }"]
        stdin: "Fix #${{ issue }}: ${{ title }}"
        idempotent: true
        on_error: { set: { why: "${{ error.message }}" }, to: fail }
      - id: open
        call: forge.propose
        with: { issue: "${{ issue }}", title: "${{ title }}", body: "${{ summary }}" }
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
