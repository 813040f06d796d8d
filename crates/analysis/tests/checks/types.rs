//! What the checker concludes of types and values.

use crate::support::*;

/// The findings on one step, which may read any of these inputs and write `out`.
fn findings(out: &str, step: &str) -> Vec<Value> {
    let inputs = "inputs:
  n: integer
  x: number
  s: string
  b: boolean
  e: { type: string, enum: [red, green] }
  ns: { type: array, items: integer }
  o: { type: object, properties: { id: integer, note: { type: string, optional: true } } }
outputs: [out]";
    let keys = format!("reads: [n, x, s, b, e, ns, o]\nwrites: {{ out: {out} }}\nsteps: [{step}]");
    let all = Project::with_flow(&one_activity(inputs, &keys)).findings();
    items(&all).iter().filter(|each| each["rule"] != "unused-declaration").cloned().collect()
}

fn assigning(out: &str, expression: &str) -> Vec<Value> {
    findings(out, &format!("{{ id: s, set: {{ out: \"${{{{ {expression} }}}}\" }} }}"))
}

#[test]
fn an_expression_fits_its_own_type_and_no_other() {
    const INTEGERS: &str = "{ type: array, items: integer }";
    const STRINGS: &str = "{ type: array, items: string }";
    for (expression, fits, misfits) in [
        ("-n * 2 % n", "integer", "string"),
        ("n", "number", "boolean"),
        ("n + x", "number", "integer"),
        ("b ? n : 0.5", "number", "integer"),
        (
            "b ? 'red' : 'green'",
            "{ type: string, enum: [red, green] }",
            "{ type: string, enum: [red] }",
        ),
        ("ns[0]", "integer", "string"),
        ("s + e", "string", "integer"),
        ("ns + [n]", INTEGERS, STRINGS),
        ("[s, e]", STRINGS, INTEGERS),
        ("s.split(',')", STRINGS, INTEGERS),
        ("ns[n] + o.id + o['id'] + size(o) + int(x)", "integer", "string"),
        ("string(n) + ns.join(s) + s.trim()", "string", "integer"),
        ("s < e && x >= n && n in ns && s in o && e != null", "boolean", "integer"),
        ("ns.contains(n) || s.contains(e) || s.matches('^a')", "boolean", "string"),
        ("e", "{ type: string, enum: [red, green, blue] }", "{ type: string, enum: [red] }"),
        (
            "o",
            "{ type: object, properties: { id: number } }",
            "{ type: object, properties: { id: string } }",
        ),
        (
            "o",
            "{ type: object, properties: { more: { type: string, optional: true } } }",
            "{ type: object, properties: { more: string } }",
        ),
    ] {
        assert_eq!(assigning(fits, expression), [] as [Value; 0], "{expression} as {fits}");
        let wrong = Value::from(assigning(misfits, expression));
        assert_eq!(
            [&wrong[0]["rule"], &wrong[0]["variable"]],
            ["type-mismatch", "out"],
            "{expression} as {misfits}"
        );
    }
}

#[test]
fn a_type_fault_names_its_cause_and_its_variable() {
    for (expression, variable, cause) in [
        ("s - s", "s", "`-` cannot take a string and a string"),
        ("-s", "s", "`-` cannot take a string"),
        ("ns < ns", "ns", "`<` cannot take"),
        ("b + b", "b", "`+` cannot take"),
        ("n + s", "n", "`+` cannot take an integer and a string"),
        ("n == s", "n", "`==` cannot take"),
        ("s in ns", "s", "`in` cannot take"),
        ("n in o", "n", "`in` cannot take"),
        ("s in s", "s", "`in` cannot take"),
        ("!n", "n", "a condition must be a boolean"),
        ("b && s", "s", "a condition must be a boolean"),
        ("b ? n : s", "b", "one side of `?:`"),
        ("n.id", "n", "has no field `id`"),
        ("ns[s]", "ns", "cannot be indexed by a string"),
        ("o[n]", "o", "cannot be indexed by an integer"),
        ("size(n)", "n", "`size` cannot take"),
        ("ns.contains(s)", "ns", "`contains` cannot take"),
        ("s.startsWith(n)", "s", "`startsWith` cannot take"),
        ("o.note", "o", "reads `o.note` where it may have no value"),
    ] {
        let found = assigning("string", &format!("string({expression})"));
        assert_eq!((found.len(), &found[0]["variable"]), (1, &json!(variable)), "{found:?}");
        assert_has(found[0]["message"].clone(), cause);
    }
    for misspelt in ["e == 'gren'", "'gren' != e", "e in ['red', 'gren']", "'gren' in [e]"] {
        assert_has(assigning("boolean", misspelt), "did you mean `green`?");
    }
    assert_eq!(assigning("string", "has(o.note) ? o.note : s"), [] as [Value; 0]);
}

#[test]
fn a_list_is_equal_to_another_only_as_a_whole() {
    let step = |guard| {
        format!(
            "{{ id: w, when: '{guard}', set: {{ out: 1 }} }}, {{ id: v, when: 'ns != [1, 2]', set: {{ out: 2 }} }}"
        )
    };
    assert_eq!(findings("integer", &step("ns == [1, 2]")), [] as [Value; 0]);
    assert_has(findings("integer", &step("ns == [2, 1]")), "the output `out` is read");
}
