workflow: nightly-upgrade
description: Upgrade dependencies each night, repair what breaks, and leave a branch to merge.
inputs:
  upgrade: { type: string, default: cargo update, description: A shell command }
  test: { type: string, default: cargo test, description: A shell command }
outputs: [committed]
schedule: { cron: "0 3 * * *", catch_up: true }
workspace: worktree
limits: { cost_usd: 5, duration: 2h, wait: 12h }
start: upgrade

activities:
  upgrade:
    reads: [upgrade]
    writes:
      changed: boolean
    steps:
      - { id: update, run: [sh, -c, "${{ upgrade }}"], idempotent: true, retry: { attempts: 3, backoff: 1m } }
      - { id: look, run: [git, status, --porcelain], idempotent: true, set: { changed: "${{ result.stdout != '' }}" } }
    next:
      - { when: changed, to: verify }
      - { to: end }

  verify:
    reads: [test, repairs]
    writes:
      green: boolean
    steps:
      - id: test
        run: [sh, -c, 'sh -c "$0" > "$1" 2>&1', "${{ test }}", "${{ run.dir }}/test.log"]
        ok: any
        idempotent: true
        timeout: 30m
        set: { green: "${{ result.exit_code == 0 }}" }
    next:
      - { when: green && repairs == 0, to: commit }
      - { when: green, to: review }
      - { when: repairs < 2, to: repair }
      - { to: fail, message: "The upgrade still breaks the tests; see ${{ run.dir }}/test.log." }

  repair:
    writes:
      repairs: { type: integer, default: 0 }
      summary: { type: string, description: "What you changed, and why" }
    steps:
      - id: edit
        agent: |
          A dependency upgrade broke the tests; their output is in ${{ run.dir }}/test.log.
          Adapt our code. Do not weaken a test, and do not pin a version back.
        # The tests run what it wrote. To wall them in too, give the workflow one of your
        # `sandboxes` that reaches your registry.
        sandbox: workspace
        conversation: repair
        harness_tools: [Read, Glob, Grep, Edit]
        returns: [summary]
        set: { repairs: "${{ repairs + 1 }}" }
    next: verify

  review:
    reads: [summary]
    writes:
      accepted: boolean
    steps:
      - id: confirm
        ask: "The upgrade needed changes to our code. Commit them?\n\n${{ has(summary) ? summary : '' }}"
        options: [commit, leave]
        default: leave
        after: 20h
        set: { accepted: "${{ result.option == 'commit' }}" }
    next:
      - { when: accepted, to: commit }
      - { to: end }

  commit:
    writes:
      committed: { type: boolean, default: false }
    steps:
      - { id: commit, run: [git, commit, --all, --message, Upgrade dependencies], set: { committed: true } }
