# yaml-language-server: $schema=.troth/project.schema.json
# Steps run in the folder that holds this file. Every key is optional.

agents:
  default: { harness: claude-code }   # or codex

# secrets:
#   TRACKER: { env: TRACKER_TOKEN }

# capabilities:
#   git.log:
#     class: read                     # read, write or destructive
#     args: { count: integer }
#     command: [git, log, -n, "${{ count }}"]
