secrets:
  HOOK: { env: BACKLOG_HOOK_SECRET }
  FORGE: { env: FORGE_TOKEN }

agents:
  default: { harness: claude-code }

sandboxes:
  # Add the hosts that your tests fetch packages from, and protect what the agent must not edit.
  backlog: { network: [], protect: [.github/, .gitea/] }

# Each can be repeated after a crash: it looks for what it has made before making it.
capabilities:
  forge.propose:
    description: Push the run's branch, and open a pull request for it.
    class: write
    idempotent: true
    args: { issue: integer, title: string, body: string }
    command: [python3, forge.py, propose]
    env: { FORGE_TOKEN: "${{ secrets.FORGE }}" }
    stdin: { issue: "${{ issue }}", title: "${{ title }}", body: "${{ body }}" }
  forge.comment:
    description: Comment on an issue.
    class: write
    idempotent: true
    args: { issue: integer, body: string }
    command: [python3, forge.py, comment]
    env: { FORGE_TOKEN: "${{ secrets.FORGE }}" }
    stdin: { issue: "${{ issue }}", body: "${{ body }}" }
