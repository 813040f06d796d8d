workflow: nightly-upgrade.troth.yaml
cases:
  - name: with nothing new, nothing happens
    stubs: { upgrade/update: {}, upgrade/look: {} }
    expect: { path: [upgrade], outputs: { committed: false } }

  - name: a clean upgrade needs no agent and no person
    stubs: &changed
      upgrade/update: {}
      upgrade/look: { stdout: " M Cargo.lock" }
      verify/test: {}
      repair/edit: { summary: Followed a rename. }
      commit/commit: {}
    expect: { path: [upgrade, verify, commit], outputs: { committed: true } }

  - name: a repair is committed once a person accepts it
    stubs: &repaired { <<: *changed, verify/test: [{ exit_code: 101 }, {}] }
    answers: { review/confirm: commit }
    expect: { path: [upgrade, verify, repair, verify, review, commit] }

  - name: a repair that nobody looks at is left
    stubs: *repaired
    expect: { outputs: { committed: false } }

  - name: two repairs are the most
    stubs: { <<: *changed, verify/test: { exit_code: 101 } }
    expect: { error: still breaks, variables: { repairs: 2 } }
