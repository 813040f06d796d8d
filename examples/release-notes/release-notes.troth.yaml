workflow: release-notes
description: Write release notes from a git repository's history.
inputs:
  repo: { type: string, default: . }
  range: { type: string, default: HEAD, description: "Such as v1.2.0..HEAD" }
  most: { type: integer, default: 20 }
outputs: [notes, file]
start: read

activities:
  read:
    reads: [repo, range, most]
    writes:
      hashes: { type: array, items: string }
      subject: string
      commits:
        type: array
        items: { type: object, properties: { line: string, subject: string } }
    steps:
      - id: list
        run: [git, -C, "${{ repo }}", log, --no-merges, --format=%h, -n, "${{ most }}", --end-of-options, "${{ range }}", --]
        idempotent: true
        set: { hashes: "${{ result.lines }}" }
      - id: inspect
        for_each: hashes
        as: hash
        concurrency: 4
        steps:
          - id: show
            run: [git, -C, "${{ repo }}", show, --no-patch, --format=%s, "${{ hash }}", --]
            idempotent: true
            set: { subject: "${{ result.stdout.trim() }}" }
        collect:
          commits:
            line: "- ${{ subject }} (${{ hash }})"
            subject: ${{ subject }}
    next:
      - { when: size(commits) == 0, to: fail, message: "There are no commits in ${{ range }}." }
      - { to: sort }

  sort:
    reads: [commits]
    writes:
      kind: { type: string, enum: [breaking, fix, change] }
      breaking: { type: array, items: string, default: [] }
      fixes: { type: array, items: string, default: [] }
      changes: { type: array, items: string, default: [] }
    steps:
      - id: each
        for_each: commits
        as: commit
        steps:
          - id: classify
            set:
              kind: >-
                ${{ commit.subject.matches('(?i)^(\w+(\(.*\))?!:|breaking|remove|drop)') ? 'breaking'
                : commit.subject.matches('(?i)^(fix|mend|correct|repair)') ? 'fix' : 'change' }}
          - { id: breaking, when: kind == "breaking", set: { breaking: "${{ breaking + [commit.line] }}" } }
          - { id: fix, when: kind == "fix", set: { fixes: "${{ fixes + [commit.line] }}" } }
          - { id: change, when: kind == "change", set: { changes: "${{ changes + [commit.line] }}" } }
    next:
      - { when: size(breaking) > 0, to: warn }
      - { to: write }

  warn:
    reads: [breaking]
    writes:
      sections: { type: array, items: string, default: [] }
    steps:
      - id: section
        set: { sections: ["## Read before you upgrade\n\n${{ breaking.join('\\n') }}"] }
    next: write

  write:
    reads: [fixes, changes]
    writes:
      sections: { type: array, items: string, default: [] }
      notes: string
      file: string
    steps:
      - id: changes
        when: size(changes) > 0
        set:
          sections: "${{ sections + ['## Changes\\n\\n' + changes.join('\\n')] }}"
      - id: fixes
        when: size(fixes) > 0
        set:
          sections: "${{ sections + ['## Fixes\\n\\n' + fixes.join('\\n')] }}"
      - id: compose
        set:
          notes: "# Release notes\n\n${{ sections.join('\\n\\n') }}\n"
          file: ${{ run.dir }}/RELEASE_NOTES.md
      - id: save
        run: [tee, "${{ file }}"]
        stdin: ${{ notes }}
        idempotent: true
