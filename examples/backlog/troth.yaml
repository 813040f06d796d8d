secrets:
  HOOK: { env: BACKLOG_HOOK_SECRET }
  FORGE: { env: FORGE_TOKEN }

agents:
  default: { harness: claude-code }

sandboxes:
  # Add the hosts that your tests fetch packages from, and protect what the agent must not edit.
  backlog: { network: [], protect: [Makefile, .github/, .gitea/] }

capabilities:
  backlog.fix: { class: write, workflow: fix.troth.yaml }

  # Each of these can be repeated after a crash: it looks for what it has made before making it.
  forge.push:
    description: Push the run's branch.
    class: write
    idempotent: true
    command: [python3, forge.py, push]
    stdin: {}
  forge.propose:
    description: Open a pull request.
    class: write
    idempotent: true
    accepts_untrusted: true
    args: { issue: integer, branch: string, title: string, summary: string, receipt: string }
    command: [python3, forge.py, propose]
    env: { FORGE_TOKEN: "${{ secrets.FORGE }}" }
    stdin: { issue: "${{ issue }}", branch: "${{ branch }}", title: "${{ title }}", summary: "${{ summary }}", receipt: "${{ receipt }}" }
  forge.comment:
    description: Comment on an issue.
    class: write
    idempotent: true
    accepts_untrusted: true
    args: { issue: integer, body: string }
    command: [python3, forge.py, comment]
    env: { FORGE_TOKEN: "${{ secrets.FORGE }}" }
    stdin: { issue: "${{ issue }}", body: "${{ body }}" }
