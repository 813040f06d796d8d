workflow: fix-issue
description: Plan a fix, have a person approve it, then implement it until the tests pass.
inputs:
  issue: { type: string, description: "What is wrong, in words" }
  test: { type: string, default: make test, description: A shell command }
  max_attempts: { type: integer, default: 3 }
outputs: [fixed]
workspace: worktree
# For the agents, and for the tests, which run what they wrote. It has no network: if the tests
# fetch packages, name one of your `sandboxes` here.
sandbox: workspace
limits: { cost_usd: 15, duration: 2h, wait: 12h }
start: plan

activities:
  plan:
    reads: [issue, feedback]
    writes:
      plan: { type: string, description: "The cause, the change, and the test that will prove it" }
    steps:
      - id: draft
        agent: |
          Find the cause of this issue, and plan the smallest fix. Change nothing yet.

          ${{ issue }}
          ${{ feedback == '' ? '' : 'Your last plan was sent back: ' + feedback }}
        conversation: fix
        returns: [plan]
        limits: { cost_usd: 3 }
    next: review

  review:
    reads: [plan]
    writes:
      verdict: { type: string, enum: [approve, revise, drop] }
      feedback: { type: string, default: "" }
    steps:
      - id: decide
        ask: "Is this the right fix?\n\n${{ plan }}"
        options:
          - { id: approve, label: Implement it }
          - { id: revise, label: Plan again, note: required, set: { feedback: "${{ result.note }}" } }
          - { id: drop, label: Leave the issue }
        set: { verdict: "${{ result.option }}" }
    next:
      - { when: verdict == "approve", to: implement }
      - { when: verdict == "revise", to: plan }
      - { to: end }

  implement:
    reads: [plan, test, max_attempts]
    writes:
      attempts: { type: integer, default: 0 }
      fixed: { type: boolean, default: false }
      failure: { type: string, default: "" }
      subject: { type: string, description: A commit subject for the whole change }
    steps:
      - id: until-green
        while: "!fixed && attempts < max_attempts"
        max: 10
        steps:
          - id: edit
            agent: "${{ attempts == 0 ? 'Implement the approved plan:\\n' + plan : 'The tests still fail:\\n' + failure }}"
            conversation: fix
            harness_tools: [Read, Glob, Grep, Edit, Write]
            returns: [subject]
          # The engine runs the tests, so passing them is not the agent's word.
          - id: test
            run: [sh, -c, 'sh -c "$0" > "$1" 2>&1; code=$?; tail -n 80 "$1"; exit $code', "${{ test }}", "${{ run.dir }}/test.log"]
            ok: any
            idempotent: true
            timeout: 30m
            set:
              fixed: ${{ result.exit_code == 0 }}
              failure: ${{ result.stdout }}
              attempts: ${{ attempts + 1 }}
    next:
      - { when: fixed, to: commit }
      - { to: fail, message: "The tests still fail after ${{ attempts }} attempts." }

  commit:
    reads: [subject]
    steps:
      - { id: stage, run: [git, add, --all], idempotent: true }
      - { id: commit, run: [git, commit, --file, "-"], stdin: "${{ subject }}" }
