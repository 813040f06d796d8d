workflow: %NAME%
inputs:
  task: { type: string, default: %TASK% }
  check: { type: string, default: %CHECK% }
workspace: worktree
sandbox: %SANDBOX%
limits: %LIMITS%

activities:
  work:
    reads: [task, check]
    writes:
      attempts: { type: integer, default: 0 }
      passed: { type: boolean, default: false }
      failure: { type: string, default: "" }
    steps:
      - id: until-green
        while: "!passed && attempts < %ATTEMPTS%"
        max: 100
        steps:
          - id: agent
            agent: "${{ attempts == 0 ? task + '\\n\\nIt is done when this passes: ' + check : 'The check still fails:\\n' + failure }}"
            using: %AGENT%
            conversation: work
            harness_tools: [Read, Glob, Grep, Edit, Write, Bash]
            timeout: 4h
          # Troth runs the check, so passing it is not the agent's word.
          - id: check
            run: [sh, -c, '{ sh -c "$0" 2>&1; echo $? > "$1"; } | tail -n 80 | cut -c -500; exit "$(cat "$1")"', "${{ check }}", "${{ run.dir }}/code"]
            ok: any
            idempotent: true
            timeout: 1h
            set:
              passed: ${{ result.exit_code == 0 }}
              failure: ${{ result.stdout }}
              attempts: ${{ attempts + 1 }}
    next:
      - { when: passed, to: end }
      - { to: fail, message: "The check still fails after attempt ${{ attempts }}:\n${{ failure }}" }
---
workflow: %NAME%
inputs:
  task: { type: string, default: %TASK% }
workspace: worktree
sandbox: %SANDBOX%
limits: %LIMITS%

activities:
  work:
    reads: [task]
    steps:
      - id: agent
        agent: ${{ task }}
        using: %AGENT%
        harness_tools: [Read, Glob, Grep, Edit, Write, Bash]
        timeout: 4h
