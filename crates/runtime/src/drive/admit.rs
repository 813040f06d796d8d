//! Puts a call to the gate, and records the ruling before anything happens.

use std::time::Duration;

use jiff::Timestamp;
use troth_gate::{Admission, Circumstances, Permit};
use troth_machine::{Call, Event, Principal, Request, Run, Site, Verdict};
use troth_plan::{
    Class, Effect, EffectKind, Map, RateLimit, RunId, builtin, limits, suggest, value,
};

use super::{Runtime, Turn};
use crate::{Journal, Result, home, token};

/// A call whose intent has been recorded.
pub(crate) struct Launch {
    pub site: Site,
    /// The event that holds the intent.
    pub seq: u64,
    pub call: Call,
    pub permit: Permit,
    pub kind: EffectKind,
    pub timeout: Duration,
}

#[derive(Clone, Copy, PartialEq)]
enum Occasion {
    /// Uses up nothing.
    DryRun,
    Unattended,
    /// An agent in an editor takes the agent steps, and a person is beside it.
    Attached,
}

impl Turn<'_> {
    pub(super) fn admit_step(
        &self,
        journal: &mut Journal,
        request: Request,
    ) -> Result<Option<Launch>> {
        // Made only now, on the machine that needs it, and never for a run that touches nothing.
        if request.capability != builtin::ECHO {
            self.runtime.ledger.home.check_is_there()?;
            home::create_folder(journal.run().start.places.dir.as_ref())?;
        }
        let mut call = Call::new(request.capability, request.args);
        call.token = token::behind(journal.run()).map(str::to_owned);
        self.admit(journal, request.site, call)
    }

    /// With no launch, the events that were just recorded say why.
    pub(crate) fn admit(
        &self,
        journal: &mut Journal,
        site: Site,
        mut call: Call,
    ) -> Result<Option<Launch>> {
        let (run, mut spent) = (journal.run(), Vec::new());
        let occasion = if self.runtime.effects.has_editor() {
            Occasion::Attached
        } else {
            Occasion::Unattended
        };
        let admission = self.runtime.rule(run, &site, &mut call, occasion, &mut spent)?;
        let own = run.step(&site).and_then(|step| step.effect()).filter(|_| call.agent.is_none());
        let kind = own.map_or(EffectKind::Call, |effect| effect.kind.clone());
        let worked = own.map(|_| run.worked_at(&site)).unwrap_or_default();
        let timeout = timeout(run, own, &call, occasion).saturating_sub(worked);
        let seq = run.length;
        let parts = match admission {
            Admission::Permitted(_) => self.rule_on_parts(run, &site, &call),
            _ => Vec::new(),
        };
        journal.note_spent(spent);
        if let Some((part, verdict)) =
            parts.first().filter(|(_, verdict)| *verdict != Verdict::Allow)
        {
            let command = part.args.get("command").map(value::text).unwrap_or_default();
            let verdict = match verdict {
                Verdict::Deny(reason) => {
                    Verdict::Deny(format!("`{}`: {reason}", value::clip(&command, 200)))
                }
                other => other.clone(),
            };
            return self.record_ruling(journal, site, part.clone(), verdict).map(|()| None);
        }
        self.record_ruling(journal, site.clone(), call.clone(), admission.verdict())?;
        let has_started = journal
            .pending()
            .last()
            .is_some_and(|record| matches!(record.event, Event::CallStarted { .. }));
        if has_started {
            self.record_rulings(journal, &site, parts)?;
        }
        Ok(match admission {
            Admission::Permitted(permit) if has_started => {
                Some(Launch { site, seq, call, permit, kind, timeout })
            }
            _ => None,
        })
    }
}

impl Runtime {
    /// What the gate would say of a call now. It uses up nothing.
    pub fn dry_run(&self, run: &Run, site: &Site, call: &mut Call) -> Result<Verdict> {
        Ok(self.rule(run, site, call, Occasion::DryRun, &mut Vec::new())?.verdict())
    }

    /// Rules on a call and fills in what the engine knows of it. A use of a rate limit is added to `spent`.
    fn rule(
        &self,
        run: &Run,
        site: &Site,
        call: &mut Call,
        occasion: Occasion,
        spent: &mut Vec<(String, Timestamp)>,
    ) -> Result<Admission> {
        let capability = run.definition.project.capabilities.get(&call.capability);
        let effect = run.step(site).and_then(|step| step.effect());
        // An approval is matched against the arguments with their defaults in.
        fill_defaults(run, call);
        let (repeats, is_unfinished) = run.repeats(site, call);
        let drivers = capability.map_or(&[][..], |capability| &capability.drivers);
        call.continues = is_unfinished;
        call.child = drivers
            .iter()
            .any(|driver| driver.workflow().is_some())
            .then(|| child_id(run, site, call, repeats));
        // An attached agent is simply offered its task again.
        let is_repeatable = |effect: &Effect| {
            effect.is_idempotent || (effect.agent().is_some() && occasion == Occasion::Attached)
        };
        call.repeatable = capability.is_some_and(|capability| capability.is_repeatable())
            || effect.is_some_and(|effect| call.agent.is_none() && is_repeatable(effect))
            || (call.child.is_some() && drivers.iter().all(|driver| driver.workflow().is_some()));

        let principal = call.principal(&run.start.principal);
        let circumstances = Circumstances {
            workflow: &run.start.workflow,
            activity: &site.activity,
            out_of_scope: match &call.agent {
                Some(_) if call.capability == builtin::ASK && occasion == Occasion::Attached => {
                    None
                }
                Some(_) => outside_tools(effect, &call.capability).or_else(|| {
                    let acts =
                        capability.is_some_and(|each| each.class != Class::Read) && !call.continues;
                    acts.then(|| run.stale_fact(site, |trees| self.look(run, trees))).flatten()
                }),
                None => token::refusal(&self.ledger, run, &call.capability)?,
            },
            calls_left: run.allowance().calls.get(&call.capability).copied(),
            is_approved: run.is_approved(site, call),
            is_untrusted: run.is_untrusted(site),
            principal: principal.clone(),
        };
        let spend = |RateLimit { calls, per }| {
            if occasion == Occasion::DryRun {
                return Ok(true);
            }
            let (key, now) = (
                rate_key(run, &principal, capability.map_or("", |capability| &capability.name)),
                Timestamp::now(),
            );
            self.ledger
                .store
                .spend(&key, calls, per, now)
                .inspect(|is_spent| spent.extend(is_spent.then_some((key, now))))
        };
        Ok(troth_gate::admit(&self.policies.of(run), capability, call, &circumstances, spend)?)
    }
}

pub(crate) fn fill_defaults(run: &Run, call: &mut Call) {
    let capability = run.definition.project.capabilities.get(&call.capability);
    if let Some(declared) =
        capability.filter(|each| each.own_step().is_none()).and_then(|each| each.args.as_ref())
    {
        call.args = troth_plan::bind_arguments(declared, call.args.clone(), "argument")
            .unwrap_or_else(|_| call.args.clone());
    }
}

fn outside_tools(effect: Option<&Effect>, capability: &str) -> Option<String> {
    let tools = effect.and_then(Effect::agent).map_or(&[][..], |task| &task.tools);
    tools.iter().all(|tool| tool.name != capability).then(|| match tools {
        [] => "it is not among the step's `tools`, of which there are none".to_owned(),
        _ => format!(
            "it is not among the step's `tools`, which are {}",
            suggest::list(tools.iter().map(|tool| &tool.name))
        ),
    })
}

fn rate_key(run: &Run, principal: &Principal, capability: &str) -> String {
    serde_json::json!([run.start.places.root, principal, capability]).to_string()
}

/// The same after a crash, so that recovery finds the child and does not start another.
fn child_id(run: &Run, site: &Site, call: &Call, repeats: usize) -> RunId {
    let mut args: Map = call.args.clone();
    args.sort_keys();
    let agent = call.agent.as_ref().map(|agent| (agent, args));
    RunId::derived(
        &serde_json::json!([run.id, site, run.start.principal, call.capability, agent, repeats])
            .to_string(),
    )
}

fn timeout(run: &Run, own: Option<&Effect>, call: &Call, occasion: Occasion) -> Duration {
    let of_capability = run
        .definition
        .project
        .capabilities
        .get(&call.capability)
        .and_then(|capability| capability.timeout);
    own.and_then(|effect| effect.timeout).or(of_capability).unwrap_or(
        match own.map(|effect| &effect.kind) {
            Some(EffectKind::Agent(_)) if occasion == Occasion::Attached => {
                limits::LONGEST_DURATION
            }
            Some(EffectKind::Agent(_)) => limits::AGENT_TIMEOUT,
            // These have timeouts inside them.
            Some(EffectKind::Lane { .. }) => limits::LONGEST_DURATION,
            _ if call.child.is_some() => limits::LONGEST_DURATION,
            _ => limits::COMMAND_TIMEOUT,
        },
    )
}
