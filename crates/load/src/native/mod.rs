//! Troth's own format: `*.troth.yaml`.

mod activity;
mod ask;
mod effect;
mod step;
mod trigger;
mod wait;
mod workspace;

use std::{rc::Rc, sync::Arc};

use rustc_hash::FxHashMap;
use troth_plan::{
    Finding, Limits, Named, Plan, Rule, Schedule, SourceFile, Span, bind_arguments,
    limits::{CONCURRENT_RUNS, DEFAULT_RUN_STEPS, DEFINED_STEPS, MAX_INTEGER},
};

use crate::{Reader, Snapshot, cron::Timetable, reader::Fields, snapshot, yaml::Node};

const KEYS: [&str; 15] = [
    "workflow",
    "description",
    "inputs",
    "outputs",
    "start",
    "activities",
    "finally",
    "workspace",
    "sandbox",
    "limits",
    "schedule",
    "queue",
    "triggers",
    "concurrency",
    "defaults",
];

pub(crate) fn load(snapshot: &mut Snapshot, file: &Arc<SourceFile>) -> (Plan, Vec<Finding>) {
    let mut loader = Loader {
        snapshot,
        trees: FxHashMap::default(),
        findings: Vec::new(),
        steps: 0,
        prompt_bytes: 0,
        defaults: Default::default(),
    };
    let root = loader.tree(file);
    let reader = Reader::new(file.clone());
    let mut plan = loader.workflow(&reader, &root);
    let mut findings = loader.findings;
    plan.is_partial |= !findings.is_empty();
    findings.iter_mut().for_each(|finding| finding.workflow = Some(plan.name.clone()));
    (plan, findings)
}

struct Loader<'a> {
    snapshot: &'a mut Snapshot,
    trees: FxHashMap<String, Rc<Node>>,
    findings: Vec<Finding>,
    steps: usize,
    /// A prompt file counts each time that a step uses it.
    prompt_bytes: usize,
    defaults: effect::Defaults,
}

impl Loader<'_> {
    fn workflow(&mut self, reader: &Reader, root: &Node) -> Plan {
        let fields = reader.fields(root, "a workflow", &KEYS);
        let name = reader.named(reader.require(&fields, "workflow"));
        name.iter().for_each(|name| check_id(reader, name));
        let name =
            name.unwrap_or_else(|| Named::new(&reader.file.path, Span::top_of(reader.file.id)));
        let mut plan = Plan {
            name: name.name,
            span: name.span,
            description: reader.text(fields.get("description")),
            inputs: reader.declarations(fields.get("inputs")),
            outputs: reader.names(fields.get("outputs")),
            start: reader.named(fields.get("start")),
            finally: reader.named(fields.get("finally")),
            workspace: fields.get("workspace").and_then(|node| workspace::read(reader, node)),
            triggers: reader
                .list(fields.get("triggers"))
                .iter()
                .filter_map(|node| trigger::read(reader, node))
                .collect(),
            concurrency: reader
                .count(fields.get("concurrency"), CONCURRENT_RUNS as u64)
                .map(|most| most as usize),
            sandbox: reader.named(fields.get("sandbox")),
            limits: fields.get("limits").map(|node| limits(reader, node)).unwrap_or_default(),
            queue: reader
                .named(fields.get("queue"))
                .inspect(|queue| check_id(reader, queue))
                .map(|queue| queue.name),
            ..Plan::default()
        };
        plan.schedule = fields.get("schedule").and_then(|node| schedule(reader, node, &plan));
        self.defaults =
            fields.get("defaults").map(|node| effect::defaults(reader, node)).unwrap_or_default();
        for (name, node) in reader.entries(reader.require(&fields, "activities")) {
            let activity = self.activity(&reader.file, name, node);
            plan.activities.insert(name.name.clone(), activity);
        }
        if plan.start.is_none() {
            plan.start = only_activity(reader, &fields, &plan);
        }
        self.findings.extend(reader.take_findings());
        plan
    }

    fn tree(&mut self, file: &Arc<SourceFile>) -> Rc<Node> {
        let parse = || {
            let (root, findings) = crate::yaml::parse(file);
            self.findings.extend(findings);
            Rc::new(root)
        };
        self.trees.entry(file.path.clone()).or_insert_with(parse).clone()
    }

    /// Pins a file that another one names.
    fn open(&mut self, reader: &Reader, path: &Named) -> Option<Arc<SourceFile>> {
        let file = self.snapshot.read(&snapshot::beside(&reader.file.path, &path.name));
        reader.accept(path.span, file.map_err(|error| error.to_string()))
    }

    /// Counts a step, and says whether there is room for it.
    fn admit_step(&mut self, reader: &Reader, span: Span) -> bool {
        self.steps += 1;
        if self.steps == DEFINED_STEPS + 1 {
            reader.report(Finding::invalid(
                span,
                format!("the workflow is past the limit of {DEFINED_STEPS} steps"),
            ));
        }
        self.steps <= DEFINED_STEPS
    }
}

/// The start of a workflow that names none.
fn only_activity(reader: &Reader, fields: &Fields<'_>, plan: &Plan) -> Option<Named> {
    let mut candidates =
        plan.activities.values().filter(|activity| !plan.is_finally(&activity.name));
    match (candidates.next(), candidates.next()) {
        (Some(only), None) => Some(Named::new(&only.name, only.span)),
        (Some(_), Some(_)) => reader.lacks(fields, "`start`, since it has several activities"),
        (None, _) => fields
            .get("activities")
            .filter(|node| node.is_map())
            .and_then(|_| reader.lacks(fields, "an activity to start with")),
    }
}

/// Ids appear in paths such as `survey/find-uses`, so they keep clear of punctuation.
pub(crate) fn check_id(reader: &Reader, Named { name, span }: &Named) {
    if name.is_empty() || !name.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c)) {
        let finding = Finding::invalid(*span, format!("`{name}` cannot be used as a name"));
        reader.report(finding.help("use letters, digits, `-`, `_` and `.`".to_owned()));
    }
}

fn limits(reader: &Reader, node: &Node) -> Limits {
    let fields = reader.fields(
        node,
        "`limits`",
        &["steps", "cost_usd", "tokens", "duration", "wait", "calls"],
    );
    let calls = |(capability, node): &(Named, Node)| {
        let is_zero = node.scalar().is_some_and(|count| *count == 0);
        Some((
            capability.clone(),
            if is_zero { 0 } else { reader.count(Some(node), MAX_INTEGER as u64)? },
        ))
    };
    Limits {
        steps: reader.count(fields.get("steps"), MAX_INTEGER as u64).unwrap_or(DEFAULT_RUN_STEPS),
        cost_usd: reader.amount(fields.get("cost_usd")),
        tokens: reader.count(fields.get("tokens"), MAX_INTEGER as u64),
        duration: reader.timeout(fields.get("duration")),
        wait: reader.duration(fields.get("wait")),
        calls: reader.entries(fields.get("calls")).iter().filter_map(calls).collect(),
    }
}

fn schedule(reader: &Reader, node: &Node, plan: &Plan) -> Option<Schedule> {
    let fields =
        reader.fields(node, "`schedule`", &["cron", "timezone", "inputs", "overlap", "catch_up"]);
    let given = reader.entries(fields.get("inputs")).iter();
    let inputs: troth_plan::Map =
        given.map(|(name, node)| (name.name.clone(), node.to_value())).collect();
    if let Err(problems) = bind_arguments(&plan.inputs, inputs.clone(), "input") {
        let span = fields.get("inputs").map_or(fields.span, |node| node.span);
        reader.report(Finding::new(
            Rule::TypeMismatch,
            span,
            format!("a scheduled run could not start: {problems}"),
        ));
    }
    let overlap = reader.choice(fields.get("overlap")).unwrap_or_default();
    let catches_up = reader.boolean(fields.get("catch_up")).unwrap_or_default();
    let cron = reader.named(reader.require(&fields, "cron"))?;
    let timezone =
        reader.named(fields.get("timezone")).unwrap_or_else(|| Named::new("UTC", cron.span));
    let zone = reader.accept(timezone.span, Timetable::zone(&timezone.name))?;
    reader.accept(cron.span, Timetable::new(&cron.name, zone))?;
    if let Some((day, weekday)) = Timetable::days_that_vixie_joins(&cron.name) {
        let message = format!(
            "this fires when the day fits `{day}` or the weekday fits `{weekday}`; in a crontab, both must fit"
        );
        let help = "if either is meant, write a range in place of `*`; if both, put `+` before the weekday";
        reader.report(Finding::new(Rule::CronDialect, cron.span, message).help(help.to_owned()));
    }
    Some(Schedule { cron: cron.name, timezone: timezone.name, inputs, overlap, catches_up })
}
