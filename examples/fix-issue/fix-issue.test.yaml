workflow: fix-issue.troth.yaml
cases:
  - name: a plan is revised, and the second attempt passes
    inputs: { issue: Dates before 1970 crash the export. }
    stubs:
      plan/draft: [{ plan: Catch the error. }, { plan: Use a signed timestamp. }]
      implement/edit: { subject: Export dates before 1970 }
      implement/test: [{ exit_code: 1, stdout: 1 failed }, {}]
      commit/stage: {}
      commit/commit: {}
    answers:
      review/decide: [{ option: revise, note: Fix the cause. }, approve]
    expect:
      path: [plan, review, plan, review, implement, commit]
      outputs: { fixed: true }
      variables: { attempts: 2, feedback: Fix the cause. }

  - name: nothing is committed while the tests fail
    inputs: { issue: Slow start., max_attempts: 2 }
    stubs:
      plan/draft: { plan: Cache it. }
      implement/edit: { subject: Cache it }
      implement/test: { exit_code: 1 }
    answers: { review/decide: approve }
    expect: { error: after 2 attempts, path: [plan, review, implement] }

  - name: a dropped plan changes nothing
    inputs: { issue: Rename everything. }
    stubs: { plan/draft: { plan: Rename everything. } }
    answers: { review/decide: drop }
    expect: { path: [plan, review], outputs: { fixed: false } }
