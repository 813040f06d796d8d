//! What the checker concludes of guards, beside what is true of them.

use crate::support::*;

/// A workflow that starts at `a`, and has the input `flag`.
fn around(activities: &str) -> String {
    let activities: String = activities.lines().map(|line| format!("  {line}\n")).collect();
    format!("workflow: flow\nstart: a\ninputs: {{ flag: boolean }}\nactivities:\n{activities}")
}

#[track_caller]
fn assert_rules(steps: &str, expected: &[&str]) {
    let names = |wanted: &[&'static str]| {
        wanted.iter().copied().filter(|name| steps.contains(name)).collect::<Vec<_>>()
    };
    let writes = [
        ("val", "integer"),
        ("done", "boolean"),
        ("list", "array"),
        ("opt", "{ type: integer, optional: true }"),
    ];
    let writes: Vec<_> = writes
        .iter()
        .filter(|(name, _)| steps.split(|c: char| !c.is_alphanumeric()).any(|word| word == *name))
        .map(|(name, ty)| format!("{name}: {ty}"))
        .collect();
    let numbered: String = steps
        .split(" ; ")
        .enumerate()
        .map(|(n, step)| format!("    - {{ id: s{n}, {step} }}\n"))
        .collect();
    let flow = around(&format!(
        "a:\n  reads: {:?}\n  writes: {{ {} }}\n  steps:\n{numbered}",
        names(&["flag"]),
        writes.join(", ")
    ));
    let findings = Project::with_flow(&flow).findings();
    assert_eq!(each(&findings, "rule"), expected, "{steps}\n{findings:#}");
}

#[test]
fn a_read_is_safe_exactly_when_the_guards_say_so() {
    const LIST: &str = "run: [ls], set: { list: '${{ result.lines }}' }";
    const DONE: &str = "run: [ls], set: { done: '${{ result.stdout == result.stderr }}' }";
    for safe in [
        "when: flag, set: { val: 1 } ; when: '!flag', set: { val: 2 } ; assert: val > 0".to_owned(),
        "when: flag, set: { val: 1 } ; assert: '!has(val) || val > 0'".to_owned(),
        "when: flag, set: { val: 1 } ; assert: flag ; assert: val > 0".to_owned(),
        "set: { list: [1, 2, 3] } ; for_each: list, steps: [{ id: t, set: { val: 1 } }] ; assert: size(list) < 5 && val > 0".to_owned(),
        "when: flag, set: { val: 1 } ; set: { done: '${{ !flag }}' } ; when: '!done', assert: val > 0".to_owned(),
        "when: flag, set: { val: 1 } ; when: '!has(val)', set: { val: 2 } ; assert: val > 0".to_owned(),
        "for_each: [1], steps: [{ id: t, set: { val: 1 } }] ; assert: val > 0".to_owned(),
        "run: [ls], set: { val: 1 }, on_error: { set: { val: 2 } } ; assert: val > 0".to_owned(),
        "set: { done: false } ; while: '!done', max: 3, steps: [{ id: t, set: { val: 1, done: true } }] ; assert: val > 0".to_owned(),
        "ask: q, options: [{ id: y, set: { val: 1, done: true } }, { id: n, set: { done: false } }] ; when: done, assert: val > 0".to_owned(),
        format!("{LIST} ; for_each: list, steps: [{{ id: t, set: {{ val: 1 }} }}] ; when: size(list) > 0, assert: val > 0"),
        format!("{LIST} ; when: size(list) < 2, set: {{ val: 1 }} ; when: size(list) > 1, set: {{ val: 2 }} ; assert: val > 0"),
        format!("{LIST} ; for_each: list, concurrency: 2, steps: [{{ id: t, set: {{ val: 1 }} }}, {{ id: u, assert: val > 0 }}]"),
        "parallel: [[{ id: t, for_each: [1], steps: [{ id: u, set: { val: 1 } }] }]] ; assert: val > 0".to_owned(),
    ] {
        assert_rules(&safe, &[]);
    }
    for unsafe_read in [
        "when: flag, set: { val: 1 } ; assert: 'has(val) || val > 0'".to_owned(),
        "run: [ls], set: { val: 1 }, on_error: {} ; assert: val > 0".to_owned(),
        "ask: q, options: [{ id: y, set: { val: 1 } }, n] ; assert: val > 0".to_owned(),
        "agent: p, returns: [opt] ; assert: opt > 0".to_owned(),
        "when: flag, set: { val: 1 } ; for_each: [1], concurrency: 2, steps: [{ id: t, assert: val > 0 }]".to_owned(),
        "agent: p, returns: [opt] ; when: '!has(opt)', set: { val: 1 } ; when: has(opt) && opt != null && opt > 3, assert: val > 0".to_owned(),
        "parallel: [[{ id: t, set: { val: 1 } }], [{ id: u, assert: val > 0 }]]".to_owned(),
        format!(
            "{LIST} ; for_each: list, steps: [{{ id: t, set: {{ val: 1 }} }}] ; assert: val > 0"
        ),
        format!("{DONE} ; when: done, set: {{ val: 1 }} ; {DONE} ; when: done, assert: val > 0"),
    ] {
        assert_rules(&unsafe_read, &["maybe-unset"]);
    }
    assert_rules(
        "set: { val: 0 } ; for_each: [1], concurrency: 2, steps: [{ id: t, set: { val: '${{ val + 1 }}' } }] ; assert: val > 0",
        &["write-race"],
    );
}

#[test]
fn finally_may_rely_only_on_what_its_guards_prove() {
    let flow = |when| {
        let tidy = format!(
            "tidy: {{ reads: [dir], steps: [{{ id: s, when: \"{when}\", run: [rmdir, '${{{{ dir }}}}'] }}] }}"
        );
        around(&format!(
            "a: {{ writes: {{ dir: string }}, steps: [{{ id: s, run: [mktemp], set: {{ dir: x }} }}] }}\n{tidy}"
        )) + "finally: tidy\n"
    };
    assert_has(Project::with_flow(&flow("true")).fails(), "`tidy` reads `dir`");
    for guard in ["has(dir)", "run.status == 'completed'"] {
        assert_eq!(Project::with_flow(&flow(guard)).findings(), json!([]), "{guard}");
    }
}

type Guard = (&'static str, fn(i32, i32) -> bool);

/// The guards of one family are understood together. Across families, the checker may only be cautious.
const FAMILIES: [&[Guard]; 3] = [
    &[
        ("n > 1", |n, _| n > 1),
        ("n >= 2", |n, _| n >= 2),
        ("1 < n", |n, _| 1 < n),
        ("3 > n", |n, _| 3 > n),
        ("3 <= n", |n, _| 3 <= n),
        ("-1 >= n", |n, _| -1 >= n),
        ("n < 1.5", |n, _| n < 2),
        ("n < -1", |n, _| n < -1),
        ("n == 2", |n, _| n == 2),
        ("2 != n", |n, _| n != 2),
        ("n in [0, 2]", |n, _| n == 0 || n == 2),
        ("n > 1 && n < 3", |n, _| n == 2),
        ("n < 0 || n > 2", |n, _| !(0..=2).contains(&n)),
        ("n > 0 ? n < 2 : n == 0", |n, _| n == 0 || n == 1),
    ],
    &[
        ("n < m", |n, m| n < m),
        ("m > n", |n, m| m > n),
        ("n >= m", |n, m| n >= m),
        ("m <= n", |n, m| m <= n),
        ("!(n < m)", |n, m| n >= m),
    ],
    &[
        ("n == m", |n, m| n == m),
        ("m == n", |n, m| m == n),
        ("n != m", |n, m| n != m),
        ("m != n", |n, m| m != n),
    ],
];

#[test]
fn a_read_under_one_guard_is_safe_when_it_implies_the_guard_of_the_write() {
    let guards = || {
        FAMILIES.iter().enumerate().flat_map(|(at, all)| all.iter().map(move |guard| (at, guard)))
    };
    let pairs: Vec<_> = guards().flat_map(|a| guards().map(move |b| (a, b))).collect();
    let (mut writes, mut steps) = (String::new(), String::new());
    for (at, ((_, (write, _)), (_, (read, _)))) in pairs.iter().enumerate() {
        writes += &format!("  v{at}: integer\n");
        steps += &format!("  - {{ id: w{at}, when: '{write}', set: {{ v{at}: 1 }} }}\n");
        steps += &format!("  - {{ id: r{at}, when: '{read}', run: [echo, '${{{{ v{at} }}}}'] }}\n");
    }
    let flow = one_activity(
        "inputs: { n: integer, m: integer }",
        &format!("reads: [n, m]\nwrites:\n{writes}steps:\n{steps}"),
    );
    let findings = Project::with_flow(&flow).fails();
    let doubted: Vec<_> = items(&findings)
        .iter()
        .filter(|finding| finding["rule"] == "maybe-unset")
        .map(|finding| text(&finding["variable"]))
        .collect();
    for (at, ((family, (write, writes)), (other, (read, reads)))) in pairs.into_iter().enumerate() {
        let can_miss = (-3..6).any(|n| (-3..6).any(|m| reads(n, m) && !writes(n, m)));
        if can_miss || family == other {
            let is_doubted = doubted.contains(&format!("v{at}").as_str());
            assert_eq!(is_doubted, can_miss, "written when {write}, and read when {read}");
        }
    }
}

#[test]
fn a_mode_may_be_allowed_on_a_cycle_only_if_it_is_detected_once() {
    for (allow, last, is_stale) in
        [("", "end", true), ("stale-route", "end", false), ("stale-route", "a", true)]
    {
        let activities = format!(
            "a: {{ allow: [{allow}], writes: {{ mode: boolean }}, steps: [{{ id: s, agent: Look., returns: [mode] }}], next: b }}
b: {{ reads: [mode], writes: {{ done: boolean }}, steps: [{{ id: s, agent: Work., returns: [done] }}], next: [{{ when: mode && !done, to: b }}, {{ when: done, to: {last} }}, {{ to: end }}] }}"
        );
        assert_eq!(
            each(&Project::with_flow(&around(&activities)).findings(), "rule")
                .contains(&"stale-route"),
            is_stale,
            "{allow} {last}"
        );
    }
}
