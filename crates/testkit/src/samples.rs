//! Files that both a crate's tests and the binary's use.

pub const REVIEW: &str = r#"
    workflow: flow
    inputs: { count: { type: integer, default: 1 } }
    outputs: [approved]
    start: draft
    activities:
      draft:
        reads: [count]
        steps: [{ id: work, run: [sh, -c, "echo ${{ count }} >> drafts"] }]
        next: review
      review:
        writes: { approved: boolean }
        steps:
          - id: confirm
            ask: Ship it?
            options:
              - { id: ship, label: Ship, set: { approved: true } }
              - { id: again, label: Redo, note: required, set: { approved: false } }
        next:
          - { when: approved, to: publish }
          - { to: draft }
      publish:
        steps: [{ id: work, run: [sh, -c, "echo once >> published"] }]
    "#;

pub const TIDY: &str = r#"
    workflow: tidy
    inputs: { what: string }
    outputs: [done]
    activities:
      sweep:
        reads: [what]
        writes: { done: string }
        steps:
          - { id: look, call: pay, with: { cents: 1 } }
          - { id: remove, call: wipe, with: { what: "${{ what }}" }, set: { done: "${{ what }}" } }
    "#;

pub const NIGHTLY: &str = "
    # Reviewed in May.
    workflow: flow
    outputs: [size]
    start: build
    activities:
      build:
        writes: { size: integer }
        steps:
          - id: measure   # keep this comment
            set: { size: 10 }
        next: build-docs
      build-docs:
        steps:
          - { id: write, run: ['true'] }
";

pub const SHRINK: &str = "{ mode: direct_apply, patch: [{ op: replace, path: /activities/build/steps/0/set/size, value: 7 }] }";
