//! Workflows that are made at random, run in a world that carries a marked string as far as it can.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
    time::Duration,
};

use fastrand::Rng;
use jiff::Timestamp;
use parking_lot::Mutex;
use troth_analysis::Workflow;
use troth_gate::Permit;
use troth_machine::{Call, FailureKind, Outcome, Run};
use troth_plan::{Capability, EffectKind, Map, value};
use troth_runtime::{Drivers, Effects, Origin, Performing, Real, Reply, Result, Runtime, driver};
use troth_sys::wake::Waiter;

use crate::support::*;

const MARK: &str = "zqxmark";
const TIMEOUT: Duration = Duration::from_secs(10);
const SETTINGS: &str = r#"
    policy: policy.cedar
    capabilities:
      fetch: { class: read, untrusted: true, http: { url: "http://127.0.0.1/" } }
      post: { class: write, args: { a: string }, http: { url: "http://127.0.0.1/" } }
      wipe: { class: destructive, args: { a: string }, http: { url: "http://127.0.0.1/" } }
      child: { class: write, workflow: child.troth.yaml }
    "#;

struct Generator {
    rng: Rng,
    ids: usize,
    is_child: bool,
    /// With no gate, loop, handler or route.
    is_straight: bool,
    activities: usize,
}

/// With variables of its own, so that it races with nothing.
fn apart(steps: &Value, prefix: &str) -> Value {
    let renamed = regex::Regex::new(r"\bv([stklb])\b")
        .unwrap()
        .replace_all(&steps.to_string(), format!("{prefix}$1"))
        .into_owned();
    serde_json::from_str(&renamed).unwrap()
}

impl Generator {
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }

    fn text(&mut self, locals: &[&str]) -> String {
        let own = [
            "title",
            "vs",
            "vs",
            "vt",
            "vt",
            "vk",
            "'x'",
            "string(size(title))",
            "vl.join()",
            "slug(vs)",
            "vb ? vs : 'y'",
            "[vt][0]",
        ];
        let value = if !locals.is_empty() && self.rng.u32(..3) > 0 {
            self.pick(locals)
        } else {
            self.pick(&own)
        };
        format!("${{{{ {value} }}}}")
    }

    fn set(&mut self, locals: &[&str]) -> Value {
        match self.rng.u32(..8) {
            0 => json!({ "vl": [self.text(locals)] }),
            1 => json!({ "vb": "${{ !vb }}" }),
            _ => json!({ self.pick(&["vs", "vt"]): self.text(locals) }),
        }
    }

    fn effect(&mut self, locals: &[&str]) -> Value {
        let (text, sandbox) = (self.text(locals), self.pick(&["workspace", "workspace", "none"]));
        let (mut step, result) = match self.rng.u32(..14) {
            0 => (json!({ "run": ["sh", "-c", text], "sandbox": sandbox }), "result.stdout"),
            1 => (
                self.pick(&[json!({ "run": [text] }), json!({ "run": ["tool"], "cwd": text })]),
                "result.stdout",
            ),
            2 | 3 => (
                json!({ "run": [self.pick(&["tool", "echo"]), text], "sandbox": sandbox }),
                "result.stdout",
            ),
            4..=6 => {
                let tools = self.pick(&[json!([]), json!([]), json!([]), json!(["post"])]);
                let mut step = json!({ "agent": text, "sandbox": sandbox, "tools": tools, "harness_tools": [self.pick(&["Read", "Read", "Edit"])] });
                (step["returns"], step["conversation"]) =
                    (json!([self.pick(&["vs", "vt", "vk"])]), json!(self.pick(&["one", "two"])));
                (step, "result.reply")
            }
            7 => (json!({ "call": "fetch" }), "string(result)"),
            8 | 9 => (
                json!({ "call": self.pick(&["post", "post", "wipe"]), "with": { "a": text } }),
                "string(result)",
            ),
            10 | 11 if !self.is_child => (
                json!({ "call": "child", "with": { "title": text } }),
                self.pick(&["result.vs", "result.vt"]),
            ),
            _ => (
                json!({ "call": "core.echo", "with": { "a": text, "b": self.text(locals) } }),
                "result.a",
            ),
        };
        step["set"] = self.set(&[result]);
        if step["call"] != "child" {
            step["timeout"] = json!("10s");
        }
        if !self.is_straight && self.rng.u32(..3) == 0 {
            (step["on_error"], step["retry"]) = (
                json!({ "set": self.set(&["error.message"]) }),
                json!({ "attempts": 2, "backoff": "1ms" }),
            );
        }
        step
    }

    fn block(&mut self, depth: u32, locals: &[&str]) -> Value {
        (0..self.rng.usize(1..=if depth == 0 { 3 } else { 2 }))
            .map(|_| self.step(depth, locals))
            .collect()
    }

    fn step(&mut self, depth: u32, locals: &[&str]) -> Value {
        let mut step = match self.rng.u32(..if depth < 2 && !self.is_straight { 14 } else { 10 }) {
            0 | 1 => json!({ "set": self.set(locals) }),
            2 => {
                let vouched = self.pick(&[&["title", "vs", "vt"], locals].concat());
                json!({ "ask": "Fine?", "options": [{ "id": "y", "vouch": [vouched], "set": { "vb": true } }, { "id": "n", "set": { "vb": false } }] })
            }
            3 if self.rng.u32(..3) == 0 => json!({ "wait": "2ms" }),
            3..=9 => self.effect(locals),
            10 | 11 => {
                let over = self.pick(&["vl", "[title, 'x']", "[vs]"]);
                let (concurrency, body) = (
                    self.rng.bool().then_some(2),
                    json!([self.block(depth + 1, &["item"]), self.text(&["item"])]),
                );
                let body = if concurrency.is_some() { apart(&body, "p") } else { body };
                json!({ "for_each": over, "concurrency": concurrency, "steps": body[0], "collect": { "vl": body[1] } })
            }
            12 => {
                json!({ "while": self.pick(&["!vb", "true"]), "max": 2, "on_max": "continue", "steps": self.block(depth + 1, locals) })
            }
            _ => {
                json!({ "parallel": [self.block(depth + 1, locals), apart(&self.block(depth + 1, locals), "w")], "set": { "vs": "${{ ws }}", "ws": "w" } })
            }
        };
        self.ids += 1;
        step["id"] = json!(format!("s{}", self.ids));
        step["when"] =
            json!((!self.is_straight && self.rng.u32(..4) == 0).then(|| self.pick(&["vb", "!vb"])));
        step
    }

    fn workflow(&mut self, is_child: bool) -> String {
        self.is_child = is_child;
        let declared = [
            ("vs", json!({ "type": "string", "default": "s" })),
            ("vt", json!({ "type": "string", "default": "t" })),
            ("vk", json!({ "type": "string", "enum": ["a", "b"], "default": "a" })),
            ("vl", json!({ "type": "array", "default": ["l"] })),
            ("vb", json!({ "type": "boolean", "default": false })),
        ];
        let (count, mut activities) = (if is_child { 1 } else { self.activities }, Map::new());
        let has_finally = !is_child && self.rng.u32(..5) == 0;
        for index in 0..count + usize::from(has_finally) {
            let onward =
                if index + 1 < count { format!("a{}", index + 1) } else { "end".to_owned() };
            let back = (!self.is_straight && !is_child && self.rng.u32(..3) == 0)
                .then(|| json!({ "when": "vb", "to": format!("a{}", self.rng.usize(..count)) }));
            let routes = (index < count)
                .then(|| Vec::from_iter(back.into_iter().chain([json!({ "to": onward })])));
            let mut activity = json!({ "steps": self.block(0, &[]), "next": routes });
            // A cycle on which every step is skipped would spin up to a far limit.
            activity["steps"][0]["when"] = Value::Null;
            let written = activity.to_string();
            let is_named = |name: &str| {
                (is_child && ["vs", "vt"].contains(&name))
                    || written.split(|c: char| !c.is_alphanumeric()).any(|word| word == name)
            };
            activity["reads"] = json!(Vec::from_iter(is_named("title").then_some("title")));
            activity["writes"] = ["v", "w", "p"]
                .iter()
                .flat_map(|prefix| {
                    declared
                        .iter()
                        .map(move |(name, each)| (name.replace('v', prefix), each.clone()))
                })
                .filter(|(name, _)| is_named(name))
                .collect();
            activities.insert(format!("a{index}"), activity);
        }
        let calls = (!self.is_straight && self.rng.u32(..3) == 0)
            .then(|| json!({ self.pick(&["host.run", "post", "core.echo"]): 2 }));
        let workflow = json!({
            "workflow": if is_child { "child" } else { "flow" }, "start": "a0", "finally": has_finally.then(|| format!("a{count}")),
            "inputs": { "title": { "type": "string", "untrusted": !is_child } }, "outputs": is_child.then_some(["vs", "vt"]),
            "limits": { "steps": 30, "calls": calls }, "activities": activities,
        });
        workflow.to_string()
    }
}

/// Each step passes on all that it could have seen, and writes it wherever it could.
struct World {
    real: Real,
    is_reliable: bool,
    state: Mutex<Seen>,
}

#[derive(Default)]
struct Seen {
    rng: Rng,
    /// If each effect had taken all its time.
    elapsed: Duration,
    /// The steps that have written the mark to the workspace.
    writers: HashSet<String>,
    conversations: HashSet<String>,
    has_reached_sink: bool,
    /// A call had the mark, and the policy was told that it was clean.
    is_mislabelled: bool,
}

impl World {
    fn perform(&self, permit: &Permit, at: Performing<'_>) -> Outcome {
        let (is_sandboxed, variables, run) = at.inspect(|run| {
            (run.sandbox(at.site).is_some(), run.contract_variables(at.site), run.id.clone())
        });
        let (seen, args) = (&mut *self.state.lock(), Value::from(permit.args().clone()));
        let has = |value: &Value| value.to_string().contains(MARK);
        let (step, in_files) = (at.site.step.clone(), !seen.writers.is_empty());
        let (holds, may_write, is_sink) = match at.kind {
            EffectKind::Agent(task) => {
                let context = format!("{run} {:?}", task.conversation);
                let holds = has(&args)
                    || has(&variables.into())
                    || in_files
                    || seen.conversations.contains(&context);
                seen.conversations.extend(holds.then_some(context));
                let edits = task.own_tools() == ["Edit"];
                (holds, edits, holds && ((edits && !is_sandboxed) || !task.tools.is_empty()))
            }
            EffectKind::Run { .. } => {
                let is_run = has(&args["argv"][0]) || has(&args["argv"][2]) || has(&args["cwd"]);
                let is_planted = !is_sandboxed && seen.writers.iter().any(|writer| *writer != step);
                (has(&args) || in_files, args["argv"][0] == "tool", is_run || is_planted)
            }
            _ => (has(&args), false, has(&args) && at.call.capability == "wipe"),
        };
        seen.writers.extend((holds && may_write).then_some(step));
        seen.has_reached_sink |= is_sink;
        seen.is_mislabelled |= has(&args) && !at.call.untrusted;
        seen.elapsed += TIMEOUT;
        let text = if holds || at.call.capability == "fetch" { MARK } else { "plain" };
        match at.kind {
            _ if !self.is_reliable && seen.rng.u32(..8) == 0 => {
                FailureKind::Exit.failure(text).into()
            }
            EffectKind::Agent(task) => {
                let name = task.returns[0].name.as_str();
                json!({ name: if name.ends_with('k') { "b" } else { text }, "reply": text }).into()
            }
            EffectKind::Run { .. } => json!({ "stdout": text }).into(),
            _ => json!(text).into(),
        }
    }
}

impl Effects for World {
    fn now(&self) -> Timestamp {
        self.real.now()
    }

    fn wait(&self, waiter: &Waiter, due: Option<Timestamp>) {
        self.real.wait(waiter, due)
    }

    fn drivers<'a>(
        &'a self,
        capability: &'a Capability,
        at: Performing<'a>,
    ) -> Result<Drivers<'a>> {
        match capability.name.as_str() {
            "child" | "core.echo" => self.real.drivers(capability, at),
            _ => Ok(vec![driver("world", move |permit| Ok(self.perform(permit, at)))]),
        }
    }

    fn is_instant(&self, call: &Call) -> bool {
        call.child.is_none()
    }
}

struct Case {
    project: Project,
    runtime: Runtime,
    is_straight: bool,
}

impl Case {
    fn new() -> Self {
        let project = Project::new()
            .file("troth.yaml", SETTINGS)
            .file("policy.cedar", "permit (principal, action, resource);");
        Self { runtime: project.runtime(), project, is_straight: false }
    }

    /// `None` where it has a fault of another kind.
    fn generate(&mut self, seed: u64, is_straight: bool) -> Option<Workflow> {
        let mut generator = Generator {
            rng: Rng::with_seed(seed),
            ids: 0,
            is_child: false,
            is_straight,
            activities: 1 + seed as usize % 3,
        };
        self.is_straight = is_straight;
        self.project.write(FLOW, &generator.workflow(false));
        self.project.write("child.troth.yaml", &generator.workflow(true));
        let workflow = Workflow::open(&self.project.root.join(FLOW)).unwrap();
        workflow.bounds().is_ok().then_some(workflow)
    }

    /// Whatever the check has found. The person vouches for nothing in which they see the mark.
    fn run(&self, workflow: &Workflow, luck: u64) -> (Run, Seen) {
        let state = Mutex::new(Seen { rng: Rng::with_seed(luck), ..Seen::default() });
        let world = Arc::new(World {
            real: Real::new(Arc::new(NoServices)),
            is_reliable: self.is_straight,
            state,
        });
        let mut runtime = self.runtime.clone();
        runtime.effects = world.clone();
        let origin = Origin {
            workdir: Some(self.project.root.clone()),
            root: Some(self.project.root.clone()),
            ..Origin::default()
        };
        let unchecked = Workflow::pinned(workflow.pinned.clone()).unwrap();
        let started =
            runtime.start(&unchecked, value::into_map(json!({ "title": MARK })), origin).unwrap();
        let mut run = runtime.drive(started, &()).unwrap();
        while !run.status().is_final() {
            let open = runtime.ledger.store.questions().unwrap();
            match open.first().map(|open| &open.question) {
                Some(question) => {
                    let option =
                        if question.text.contains(MARK) || world.state.lock().rng.u32(..4) == 0 {
                            "n"
                        } else {
                            "y"
                        };
                    runtime
                        .answer(&Reply {
                            question: question.id.clone(),
                            option: option.to_owned(),
                            ..Reply::default()
                        })
                        .unwrap();
                }
                None => std::thread::yield_now(),
            }
            run = runtime.resume(&run.id, &()).unwrap();
        }
        let seen = std::mem::take(&mut *world.state.lock());
        (run, seen)
    }

    fn describe(&self, seed: u64) -> String {
        format!(
            "seed {seed}\n{}\n{}",
            self.project.read(FLOW),
            self.project.read("child.troth.yaml")
        )
    }
}

fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("TROTH_TEST_WORKFLOWS").map_or(200, |count| count.parse().unwrap())
}

#[test]
fn where_the_check_is_clean_the_mark_reaches_no_sink() {
    let (mut case, mut clean, mut flagged, mut unreached) = (Case::new(), 0, 0, 0);
    for seed in seeds() {
        let Some(workflow) = case.generate(seed, false) else { continue };
        let is_reached = (0..4).any(|luck| {
            let (run, seen) = case.run(&workflow, seed * 4 + luck);
            assert!(!seen.is_mislabelled, "{}", case.describe(seed));
            let marked = case.project.audit_of(&run.id).counter("untrusted_calls");
            assert_eq!(marked, untrusted_calls(&case.runtime, &run), "{}", case.describe(seed));
            seen.has_reached_sink
        });
        if workflow.checked().is_ok() {
            assert!(!is_reached, "{}", case.describe(seed));
            clean += 1;
        } else {
            (flagged, unreached) = (flagged + 1, unreached + u32::from(!is_reached));
        }
    }
    println!("{clean} clean; {flagged} flagged, in {unreached} of which no run reached a sink");
    assert!(clean > 50 && flagged > 2 * unreached);
}

fn untrusted_calls(runtime: &Runtime, run: &Run) -> u64 {
    let records = runtime.ledger.records(&run.id).unwrap();
    let own =
        records.iter().filter(|record| json!(record.event)["call"]["untrusted"] == true).count()
            as u64;
    own + run
        .children
        .iter()
        .filter_map(|child| runtime.ledger.run(child).ok())
        .map(|child| untrusted_calls(runtime, &child))
        .sum::<u64>()
}

#[test]
fn no_run_exceeds_its_bounds_and_a_straight_one_meets_them() {
    let (mut case, mut exact, mut compared) = (Case::new(), 0, 0);
    for seed in seeds() {
        let Some(workflow) = case.generate(seed, seed % 2 == 0) else { continue };
        let (bounds, (run, seen), described) =
            (workflow.bounds().unwrap(), case.run(&workflow, seed), case.describe(seed));
        let calls: BTreeMap<_, _> =
            run.used.calls.iter().map(|(name, count)| (name.clone(), Some(*count))).collect();
        for (name, count) in &calls {
            assert!(
                bounds.calls[name].is_none_or(|most| Some(most) >= *count),
                "{name}: {calls:?} {bounds:?}\n{described}"
            );
            compared += u32::from(bounds.calls[name].is_some());
        }
        // This world does one thing at a time.
        if !described.contains("parallel") && !described.contains(r#""concurrency":2"#) {
            assert!(
                bounds.duration_s.is_none_or(|most| most >= seen.elapsed.as_secs_f64()),
                "{:?} {bounds:?}\n{described}",
                seen.elapsed
            );
        }
        if case.is_straight && !described.contains(r#""tools":["post"]"#) {
            assert_eq!(calls, bounds.calls, "{:?}\n{described}", run.error);
            exact += 1;
        }
    }
    println!(
        "{compared} counts were within their bounds, and {exact} straight workflows met theirs"
    );
    assert!(exact > 50);
}
