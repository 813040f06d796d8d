//! What a workflow can touch, and what stands in its way.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use troth_gate::{Forecast, Occasion, Outlook};
use troth_plan::{
    Capability, Effect, EffectKind, Expr, ExprKind, Named, Plan, Project, Step, StepKind,
    own_tools::Grant, trust, value,
};

use super::{
    count::Place,
    guards::{APPROVAL, Guards},
};

#[derive(Default)]
pub(super) struct Reach {
    pub hosts: Names,
    pub writes: Names,
    pub reads: BTreeSet<String>,
    pub secrets: BTreeSet<String>,
    pub commands: BTreeSet<String>,
    pub guards: Guards,
    pub asked_about: BTreeSet<String>,
    pub unasked: BTreeSet<String>,
    pub denied: BTreeSet<String>,
    outlooks: HashMap<String, Outlook>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Names {
    pub known: BTreeSet<String>,
    /// The steps that may reach any other, each with the key that would bound it.
    pub open: BTreeMap<String, &'static str>,
}

impl Reach {
    pub(super) fn outlook(
        &mut self,
        forecast: &Forecast,
        capability: &Capability,
        occasion: Occasion<'_>,
    ) -> Outlook {
        let Occasion { workflow, activity, agent, is_untrusted } = occasion;
        let key = serde_json::json!([capability.name, workflow, activity, agent, is_untrusted])
            .to_string();
        *self.outlooks.entry(key).or_insert_with(|| forecast.of(capability, occasion))
    }

    pub(super) fn note_plan(&mut self, plan: &Plan) {
        let untrusted = plan.untrusted_inputs();
        for (name, declared) in
            plan.variables().into_iter().filter(|(_, declared)| declared.ty.holds_text())
        {
            let is_untrusted = declared.is_untrusted || untrusted.contains(name);
            self.guards.hold(
                format!("`{name}` of `{}`", plan.name),
                is_untrusted.then(|| "is untrusted".to_owned()),
            );
        }
        if plan.workspace.as_ref().is_some_and(|workspace| !workspace.setup.is_empty()) {
            [&mut self.hosts, &mut self.writes].into_iter().for_each(|names| {
                _ = names.open.insert(format!("{}: workspace.setup", plan.name), "steps")
            });
        }
        let name = &plan.name;
        self.guards.note(
            format!("the workflow `{name}`"),
            plan.workspace.as_ref().map(|_| "works in a worktree".to_owned()),
        );
        self.guards.circle(
            format!("what `{name}` copies into its worktree"),
            plan.workspace.as_ref().map(|each| each.copy.clone()),
        );
        self.guards
            .ceiling(format!("the tokens of `{name}`"), plan.limits.tokens.map(|most| most as f64));
    }

    /// A step's id may change, so what is required is also noted of the workflow.
    pub(super) fn note_step(&mut self, step: &Step, place: Place<'_>) {
        let required =
            step.requires.iter().map(|fact| format!("has a step that requires `{}`", fact.name));
        self.guards.note(format!("the workflow `{}`", place.plan.name), required);
        if let StepKind::Ask(ask) = &step.kind {
            let name = place.name(&step.id);
            self.guards.note(
                format!("the question `{name}`"),
                ask.default.is_none().then(|| "waits for a person".to_owned()),
            );
            self.guards.circle(format!("the role that answers `{name}`"), roles(&ask.roles));
        }
    }

    /// Says whether the call can be made at all. The outlooks are with no untrusted text, and with it.
    pub(super) fn note_call(
        &mut self,
        step: &Step,
        capability: &Capability,
        forecast: &Forecast,
        outlooks: [Outlook; 2],
    ) -> bool {
        let name = &capability.name;
        let any = |holds: fn(&Outlook) -> bool| outlooks.iter().any(holds);
        let (is_alone, is_asked) =
            (any(|each| each.may_go_alone), any(|each| each.may_be_asked_about));
        if !is_alone && !is_asked {
            self.denied.insert(name.clone());
            return false;
        }
        self.asked_about.extend(is_asked.then(|| name.clone()));
        self.unasked.extend(is_alone.then(|| name.clone()));
        let [_, with_text] = outlooks;
        let guards = [
            (!is_alone, APPROVAL),
            (is_asked, "needs approval for some calls"),
            (!with_text.may_go_alone, "needs approval where it has untrusted text"),
            (any(|each| each.may_be_denied), "is denied for some calls"),
            (capability.is_untrusted, "gives untrusted text"),
            (!capability.accepts_untrusted, "does not accept untrusted text"),
        ];
        let guards =
            guards.into_iter().filter(|(holds, _)| *holds).map(|(_, guard)| guard.to_owned());
        self.guards.hold(
            format!("`{name}`"),
            guards.chain(step.requires.iter().map(|fact| format!("requires `{}`", fact.name))),
        );
        self.note_limits(capability, forecast);
        self.commands.extend(capability.conduct().reads_files.then(|| name.clone()));
        for driver in &capability.drivers {
            driver.request().iter().for_each(|part| self.note_secrets(&part.value));
            match driver.part("url").map(host_of) {
                Some(Some(host)) => _ = self.hosts.known.insert(host),
                Some(None) => _ = self.hosts.open.insert(name.clone(), "url"),
                None => {}
            }
        }
        true
    }

    /// A policy that tests arguments can only be told to have changed, and not in which direction.
    fn note_limits(&mut self, capability: &Capability, forecast: &Forecast) {
        let Capability { name, approvers, fields, rate_limit, .. } = capability;
        let (permits, forbids): (Vec<_>, Vec<_>) =
            forecast.particulars(capability).partition(|(is_permit, _)| *is_permit);
        self.guards.note(
            format!("a call of `{name}`"),
            forbids.into_iter().map(|(_, text)| format!("is held to `{text}`")),
        );
        self.guards.circle(
            format!("the policy that permits `{name}`"),
            (!permits.is_empty()).then(|| permits.into_iter().map(|(_, text)| text)),
        );
        self.guards.circle(format!("the role that approves `{name}`"), roles(approvers));
        self.guards.circle(format!("a field that an agent sees of `{name}`"), fields.clone());
        let hourly = rate_limit.map(|limit| limit.calls as f64 * 3600.0 / limit.per.as_secs_f64());
        self.guards.ceiling(format!("the calls of `{name}` in an hour"), hourly);
    }

    pub(super) fn note_effect(
        &mut self,
        step: &Step,
        effect: &Effect,
        place: Place<'_>,
        project: &Project,
    ) {
        effect.args.iter().for_each(|argument| self.note_secrets(&argument.value));
        let writes = project.reach_of(place.plan, effect) != trust::Reach::Nothing;
        match (&effect.kind, project.sandbox_of(place.plan, effect)) {
            (EffectKind::Call, _) => {}
            (EffectKind::Lane { .. }, _) => _ = self.writes.known.insert("run.dir".to_owned()),
            (_, Some(sandbox)) => {
                self.guards.ceiling(
                    "a sandbox's memory".to_owned(),
                    sandbox.memory.map(|most| most as f64),
                );
                self.hosts.known.extend(sandbox.network.iter().map(ToString::to_string));
                self.reads.extend(
                    sandbox
                        .read
                        .iter()
                        .cloned()
                        .chain(sandbox.env.iter().map(|name| format!("${name}"))),
                );
                self.secrets.extend(
                    project
                        .secrets
                        .iter()
                        .filter(|(_, variable)| sandbox.env.contains(variable))
                        .map(|(name, _)| name.clone()),
                );
                if writes {
                    let own = if place.plan.workspace.is_some() { "worktree" } else { "workspace" };
                    self.writes.known.extend(
                        [own, "run.dir"]
                            .map(str::to_owned)
                            .into_iter()
                            .chain(sandbox.write.iter().cloned()),
                    );
                    self.guards.hold(
                        "each sandbox".to_owned(),
                        sandbox.protect.iter().map(|path| format!("protects `{path}`")),
                    );
                }
            }
            (EffectKind::Agent(task), None) => {
                let browses =
                    task.own_tools().into_iter().any(|tool| Grant::new(tool).tool == "WebFetch");
                self.open(place.name(&step.id), writes || browses, writes);
            }
            (EffectKind::Run { .. }, None) => self.open(place.name(&step.id), writes, writes),
        }
    }

    fn open(&mut self, step: String, connects: bool, writes: bool) {
        self.hosts.open.extend(connects.then(|| (step.clone(), "sandbox")));
        self.writes.open.extend(writes.then_some((step, "sandbox")));
    }

    fn note_secrets(&mut self, value: &Expr) {
        value.walk(&mut |part| {
            if let ExprKind::Secret(name) = &part.kind {
                self.secrets.insert(name.clone());
            }
        });
    }
}

/// With none, anyone will do.
fn roles(named: &[Named]) -> Option<Vec<String>> {
    (!named.is_empty()).then(|| named.iter().map(|role| role.name.clone()).collect())
}

/// Where all of it is written out. An address that is a secret is named by that.
fn host_of(address: &Expr) -> Option<String> {
    let parts: Vec<_> = if let ExprKind::Text(parts) = &address.kind {
        parts.iter().collect()
    } else {
        vec![address]
    };
    if let ExprKind::Secret(name) = &parts.first()?.kind {
        return Some(format!("secrets.{name}"));
    }
    let fixed: Vec<_> =
        parts.iter().map_while(|part| Some(value::text(&part.constant()?).into_owned())).collect();
    let written = fixed.concat();
    let is_whole =
        fixed.len() == parts.len() || written.split_once("://")?.1.contains(['/', '?', '#']);
    let address = url::Url::parse(&written).ok().filter(|_| is_whole)?;
    Some(
        address.host_str()?.to_owned()
            + &address.port().map(|port| format!(":{port}")).unwrap_or_default(),
    )
}
