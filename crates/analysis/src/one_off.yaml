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
      counted_in: { type: string, default: "" }
    steps:
      - id: until-green
        while: "!passed"
        max: 1000
        steps:
          # `troth retry` is another run, and has its own attempts.
          - id: attempts
            assert: attempts < %ATTEMPTS% || counted_in != run.id
            message: "The check still fails after attempt ${{ attempts }}:\n${{ failure }}"
          - id: agent
            agent: "${{ attempts == 0 ? task + '\\n\\nIt is done when this passes: ' + check : 'The check still fails:\\n' + failure }}"
            using: %AGENT%
            conversation: work
            harness_tools: [Read, Glob, Grep, Edit, Write, Bash]
            timeout: 4h
          # Troth runs the check, so passing it is not the agent's word.
          - id: check
            run: [sh, -c, 'sh -c "$0" > "$1" 2>&1; code=$?; tail -n 80 "$1" | cut -c -500; exit $code', "${{ check }}", "${{ run.dir }}/check.log"]
            ok: any
            idempotent: true
            timeout: 1h
            set:
              passed: ${{ result.exit_code == 0 }}
              failure: ${{ result.stdout }}
              attempts: "${{ counted_in == run.id ? attempts + 1 : 1 }}"
              counted_in: ${{ run.id }}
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
