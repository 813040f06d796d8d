# yaml-language-server: $schema=.troth/project.schema.json
# Steps run in the folder that holds this file. Every key is optional.

agents:
  default: { harness: claude-code, sandbox: dev }   # or codex

# An agent sees its workspace and the installed programs, and what is listed here.
# `troth show` gives the line to add for each host or path that was refused.
sandboxes:
  dev:
    network: []   # such as registry.example, "*.git.example" or "127.0.0.1:5432"
    protect: []   # read-only in the workspace, such as tests/

# For all the runs of this project together. Once it is spent, agents wait.
# budget: { cost_usd: 50, per: 1d }

# secrets:
#   TRACKER: { env: TRACKER_TOKEN }

# capabilities:
#   git.log:
#     class: read                     # read, write or destructive
#     args: { count: integer }
#     command: [git, log, -n, "${{ count }}"]
