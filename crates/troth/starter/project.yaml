# yaml-language-server: $schema=.troth/project.schema.json
# Steps run in the folder that holds this file. Every key is optional.

agents:
  default: { harness: claude-code }   # or codex

# For all the runs of this project together. Once it is spent, agents wait.
# budget: { cost_usd: 50, per: 1d }

# secrets:
#   TRACKER: { env: TRACKER_TOKEN }

# capabilities:
#   git.log:
#     class: read                     # read, write or destructive
#     args: { count: integer }
#     command: [git, log, -n, "${{ count }}"]
