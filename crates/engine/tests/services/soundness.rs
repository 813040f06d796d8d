//! A workflow that checks clean never reads an unset variable, meets a type error or finds no route,
//! whatever its effects give and in whatever order they end.

use std::collections::BTreeMap;

use fastrand::Rng;
use jiff::Timestamp;
use troth_check::Checked;
use troth_machine::*;
use troth_plan::{Map, digest::sha256, value::into_map};

use crate::support::{Value, json};

const VARIABLES: [&str; 5] = ["p", "q", "n", "e", "xs"];

struct Generator {
    rng: Rng,
    ids: usize,
    activities: usize,
}

impl Generator {
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }

    fn guard(&mut self, depth: u32) -> String {
        match self.rng.u32(..if depth < 2 { 9 } else { 6 }) {
            0 | 1 => self
                .pick(&[
                    "flag",
                    "!flag",
                    "mode == 'a'",
                    "mode != 'a'",
                    "mode in ['b', 'c']",
                    "has(maybe) && maybe > 0",
                ])
                .into(),
            2 => format!("{}has({})", self.pick(&["", "!"]), self.pick(&VARIABLES)),
            3..=5 => self
                .pick(&[
                    "p",
                    "!p",
                    "q",
                    "!q",
                    "n > 0",
                    "n <= 0",
                    "n == 1",
                    "e == 'a'",
                    "e != 'a'",
                    "size(xs) > 0",
                    "p == q",
                ])
                .into(),
            6 => format!("!({})", self.guard(depth + 1)),
            _ => format!(
                "({} {} {})",
                self.guard(depth + 1),
                self.pick(&["&&", "||"]),
                self.guard(depth + 1)
            ),
        }
    }

    fn set(&mut self, has_result: bool) -> Value {
        let name = self.pick(&VARIABLES);
        let value = match name {
            _ if self.rng.u32(..40) == 0 => {
                self.pick(&["'a'", "1.5", "n", "maybe", "[p]"]).to_owned()
            }
            "p" | "q" if has_result => "result.exit_code == 0".to_owned(),
            "n" if has_result => "result.exit_code".to_owned(),
            "xs" if has_result => "result.lines".to_owned(),
            "p" | "q" if self.rng.bool() => self.guard(1),
            "p" | "q" => self.rng.bool().to_string(),
            "n" => self.pick(&["0", "1", "n + 1"]).to_owned(),
            "e" => self.pick(&["'a'", "'b'", "mode"]).to_owned(),
            _ => self.pick(&["[]", "['x']"]).to_owned(),
        };
        json!({ name: format!("${{{{ {value} }}}}") })
    }

    fn target(&mut self) -> String {
        Some(self.rng.usize(..=self.activities))
            .filter(|at| *at < self.activities)
            .map_or("end".to_owned(), |at| format!("a{at}"))
    }

    fn block(&mut self, depth: u32, is_concurrent: bool) -> Value {
        (0..self.rng.usize(1..=3 - depth.min(1) as usize))
            .map(|_| self.step(depth, is_concurrent))
            .collect()
    }

    fn step(&mut self, depth: u32, is_concurrent: bool) -> Value {
        let mut step = match self.rng.u32(..if depth < 2 { 13 } else { 9 }) {
            0..=3 => json!({ "set": self.set(false) }),
            4 | 5 => json!({ "run": ["x"], "ok": "any", "set": self.set(true) }),
            6 if is_concurrent || self.rng.bool() => {
                json!({ "run": ["x"], "set": self.set(true), "on_error": { "set": self.set(false) } })
            }
            6 => {
                json!({ "run": ["x"], "set": self.set(true), "on_error": { "to": self.target() } })
            }
            7 => {
                json!({ "ask": "?", "options": [{ "id": "y", "set": self.set(false) }, { "id": "n", "set": self.set(false) }] })
            }
            8 => {
                json!({ "call": "core.echo", "with": { "v": format!("${{{{ {} }}}}", self.pick(&VARIABLES)) } })
            }
            9 => {
                json!({ "for_each": self.pick(&["xs", "[1, 2]"]), "steps": self.block(depth + 1, is_concurrent) })
            }
            10 => {
                json!({ "for_each": self.pick(&["xs", "[1, 2]"]), "concurrency": 2, "steps": self.block(depth + 1, true) })
            }
            11 => {
                json!({ "while": self.guard(1), "max": 2, "on_max": "continue", "steps": self.block(depth + 1, is_concurrent) })
            }
            _ => json!({ "parallel": [self.block(depth + 1, true), self.block(depth + 1, true)] }),
        };
        self.ids += 1;
        step["id"] = json!(format!("s{}", self.ids));
        if self.rng.u32(..3) == 0 {
            step["when"] = json!(self.guard(0));
        }
        step
    }

    fn workflow(&mut self) -> Value {
        let choice = json!({ "type": "string", "enum": ["a", "b", "c"] });
        let types = [
            json!({ "type": "boolean" }),
            json!({ "type": "boolean" }),
            json!({ "type": "integer" }),
            choice.clone(),
            json!({ "type": "array" }),
        ];
        let mut declared: BTreeMap<_, _> = VARIABLES.into_iter().zip(types).collect();
        for (name, default) in
            VARIABLES.into_iter().zip([json!(false), json!(true), json!(0), json!("a"), json!([])])
        {
            if self.rng.u32(..5) < 2 {
                declared.get_mut(name).unwrap()["default"] = default;
            }
        }
        let has_finally = self.rng.u32(..4) == 0;
        let mut activities = Map::new();
        for index in 0..self.activities + usize::from(has_finally) {
            let mut activity = json!({ "reads": ["flag", "mode", "maybe"], "writes": declared, "steps": self.block(0, index == self.activities) });
            if index < self.activities {
                let mut routes: Vec<_> = (0..self.rng.usize(..3))
                    .map(|_| json!({ "when": self.guard(1), "to": self.target() }))
                    .collect();
                routes.extend((self.rng.u32(..5) > 0).then(|| json!({ "to": if index + 1 < self.activities { format!("a{}", index + 1) } else { "end".into() } })));
                activity["next"] = json!(routes);
            }
            activities.insert(format!("a{index}"), activity);
        }
        json!({
            "workflow": "w", "start": "a0", "limits": { "steps": 60 }, "finally": has_finally.then(|| format!("a{}", self.activities)),
            "inputs": { "flag": "boolean", "mode": choice, "maybe": { "type": "integer", "optional": true } },
            "outputs": self.rng.bool().then(|| [self.pick(&VARIABLES)]), "activities": activities,
        })
    }
}

/// `luck` fixes the inputs and what each effect gives, and `order` which of them ends next.
fn run(checked: &Checked, luck: u64, order: u64) -> Run {
    let draw =
        |what: &str| usize::from_str_radix(&sha256(format!("{luck} {what}"))[..6], 16).unwrap();
    let mut inputs = into_map(
        json!({ "flag": draw("flag") % 2 == 0, "mode": (["a", "b", "c"][draw("mode") % 3]) }),
    );
    inputs.extend((draw("maybe") % 2 == 0).then(|| ("maybe".to_owned(), json!(1))));
    let (principal, now, mut order) =
        (Principal::User(String::new()), Timestamp::UNIX_EPOCH, Rng::with_seed(order));
    let variables = start(checked, inputs).unwrap();
    let (caller, places, allowance, decisions) = Default::default();
    let begun = Start {
        retry: None,
        provenance: Default::default(),
        messages: Vec::new(),
        workflow: "w".into(),
        digest: Default::default(),
        language: Default::default(),
        principal: principal.clone(),
        caller,
        places,
        variables,
        allowance,
        decisions,
    };
    let mut run = Run::new("r".into(), checked.definition().clone(), begun, now);
    let mut in_flight: Vec<Site> = Vec::new();
    // A cycle on which every step is skipped would otherwise spin up to its own limit.
    while !run.status().is_final() && run.length < 2000 {
        let command = match next(&run, now) {
            Next::Record(event) => Err(event),
            Next::Look(_) => unreachable!("nothing here is a fact"),
            Next::Call(Request { site, capability, args }) => {
                in_flight.push(site.clone());
                Ok(Command::Call {
                    site,
                    call: Box::new(Call::new(capability, args)),
                    verdict: Verdict::Allow,
                })
            }
            Next::Wait => match order.usize(..in_flight.len() + run.questions.len()) {
                at if at < in_flight.len() => {
                    let site = in_flight.swap_remove(at);
                    let luck = draw(&site.to_string());
                    let result = json!({ "exit_code": luck % 3, "lines": vec!["x"; luck % 3] });
                    let outcome = if luck % 7 == 0 {
                        FailureKind::Exit.failure("scripted").into()
                    } else {
                        result.into()
                    };
                    Ok(Command::Settle { site, outcome, trace: Trace::default() })
                }
                at => {
                    let question = &run.questions[at - in_flight.len()];
                    let option = ["y", "n"][draw(&question.site.to_string()) % 2].to_owned();
                    Ok(Command::Answer {
                        answer: Answer {
                            question: question.id.clone(),
                            option,
                            ..Answer::default()
                        },
                        roles: Vec::new(),
                    })
                }
            },
        };
        for event in
            command.map_or_else(|event| vec![event], |command| decide(&run, &command, now).unwrap())
        {
            match &event {
                Event::StepFailed { failure, .. } => assert_eq!(failure.message, "scripted"),
                Event::RunEnding { cause, error } => {
                    assert_ne!(*cause, Cause::Routing, "{error:?}")
                }
                _ => {}
            }
            evolve(
                &mut run,
                &Record { at: now, source: Source::Engine, principal: principal.clone(), event },
            );
        }
    }
    run
}

#[test]
fn clean_workflows_do_not_go_wrong() {
    let seeds: u64 = std::env::var("TROTH_TEST_SEEDS").map_or(3000, |count| count.parse().unwrap());
    let mut clean = 0;
    for seed in 0..seeds {
        let mut generator =
            Generator { rng: Rng::with_seed(seed), ids: 0, activities: 1 + seed as usize % 3 };
        let text = generator.workflow().to_string();
        let mut loaded = troth_load::pinned(troth_load::Pinned {
            is_corpus: false,
            language: Default::default(),
            entry: "w".into(),
            files: [("w".into(), text.clone())].into(),
        })
        .unwrap();
        let Some(checked) = Checked::new(&loaded.definition, &mut loaded.findings) else {
            continue;
        };
        clean += 1;
        let holds = || {
            for luck in 0..6 {
                let (one, other) = (run(&checked, luck, 1), run(&checked, luck, 2));
                if one.status() == Status::Completed {
                    assert_eq!(
                        (&one.variables, one.outputs.len()),
                        (&other.variables, checked.definition().plan.outputs.len())
                    );
                }
            }
        };
        assert!(
            std::panic::catch_unwind(std::panic::AssertUnwindSafe(holds)).is_ok(),
            "seed {seed}: {text}"
        );
    }
    assert!(
        (seeds / 10..seeds * 9 / 10).contains(&clean),
        "{clean} of {seeds} are clean, so the generator tests little"
    );
}
