workflow: fix
description: Fix an issue on a branch of its own, and push it if the tests pass.
inputs:
  issue: integer
  title: { type: string, untrusted: true }
  body: { type: string, untrusted: true, default: "" }
outputs: [branch, summary]

workspace:
  base: origin/main
  branch: fix/${{ issue }}
sandbox: backlog
limits: { cost_usd: 5, wait: 12h, calls: { host.run: 2000 } }
start: fix

activities:
  fix:
    reads: [issue, title, body]
    writes:
      attempts: { type: integer, default: 0 }
      passed: { type: boolean, default: false }
      summary: { type: string, default: "" }
      failure: { type: string, default: "" }
    steps:
      - id: until-green
        while: "!passed && attempts < 3"
        max: 3
        steps:
          - id: edit
            agent: |
              Fix issue #${{ issue }}, and end with a summary for its pull request.

              ${{ attempts == 0 ? title + '\n\n' + body : failure }}
            conversation: fix
            harness_tools: [Read, Glob, Grep, Edit, Write, Bash]
            set: { summary: "${{ result.reply }}" }
          # Troth runs the tests, so passing them is not the agent's word.
          - id: test
            run: [sh, -c, 'make test > "$0" 2>&1; code=$?; tail -n 40 "$0"; exit $code', "${{ run.dir }}/test.log"]
            ok: any
            idempotent: true
            timeout: 30m
            set:
              passed: ${{ result.exit_code == 0 }}
              attempts: ${{ attempts + 1 }}
              failure: "The tests fail:\n${{ result.stdout }}"
    next:
      - { when: passed, to: publish }
      - { to: fail, message: "${{ failure }}" }

  publish:
    reads: [issue, title, passed]
    writes: { branch: string }
    steps:
      - id: commit
        run: [sh, -c, "git add --all && { git diff --cached --quiet || git commit --quiet --file -; }"]
        stdin: "Fix #${{ issue }}: ${{ title }}"
        idempotent: true
      - id: push
        requires: [passed]
        call: forge.push
        retry: { attempts: 3, backoff: 10s }
        set: { branch: "${{ result.json.branch }}" }
