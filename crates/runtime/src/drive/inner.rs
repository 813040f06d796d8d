//! Rules on what is done inside a sandbox. Troth does none of it, so a ruling is all that is recorded.

use std::{convert::Infallible, path::Path};

use troth_gate::Circumstances;
use troth_machine::{Call, Command, Event, Inner, Run, Site, Source, Verdict};
use troth_plan::{EffectId, Sandbox, Value, builtin, value};
use troth_sandbox::Act;
use troth_sys::files;

use super::Turn;
use crate::{Journal, Result};

const LONGEST_LINE: usize = 2000;

/// Who does it, and with what.
#[derive(Clone, Copy)]
pub(crate) struct Doer<'a> {
    pub agent: Option<&'a str>,
    pub tool: &'a str,
    pub harness_id: Option<&'a str>,
    pub line: Option<&'a str>,
}

pub(crate) enum Ruled {
    Allowed,
    /// For this reason, which names the action.
    Denied(String),
    /// A person has been asked.
    Asked,
}

impl<'a> Doer<'a> {
    pub(crate) fn with(agent: Option<&'a str>, tool: &'a str) -> Self {
        Self { agent, tool, harness_id: None, line: None }
    }
}

impl Turn<'_> {
    /// All of the acts may happen, or none. The rulings are durable when this returns.
    pub(crate) fn admit_acts(&self, site: &Site, doer: Doer<'_>, acts: &[Act]) -> Result<Ruled> {
        self.transact(|journal| {
            let rulings = self.rule_on_acts(journal.run(), site, doer, acts);
            self.record_rulings(journal, site, rulings)
        })
    }

    /// The commands that a sandboxed `run` step's own call stands for.
    pub(super) fn rule_on_parts(
        &self,
        run: &Run,
        site: &Site,
        call: &Call,
    ) -> Vec<(Call, Verdict)> {
        let argv = call.args.get("argv").and_then(Value::as_array);
        let Some(argv) = argv.filter(|_| {
            call.is_own() && call.capability == builtin::HOST_RUN && run.sandbox(site).is_some()
        }) else {
            return Vec::new();
        };
        let words: Vec<_> = argv.iter().map(value::text).collect();
        let cwd = call.args.get("cwd").map(value::text).unwrap_or_default();
        let act = |command: &troth_shell::Command| {
            Act::run(command, &relative(&Path::new(&*cwd).join(&command.cwd)))
        };
        // The first is the call itself.
        let acts: Vec<_> =
            troth_shell::read_argv(&words).commands.iter().skip(1).map(act).collect();
        let line = words.join(" ");
        self.rule_on_acts(run, site, Doer { line: Some(&line), ..Doer::with(None, "shell") }, &acts)
    }

    /// Only those that decide the matter: the denials, or else what needs approval, or else all.
    pub(crate) fn rule_on_acts(
        &self,
        run: &Run,
        site: &Site,
        doer: Doer<'_>,
        acts: &[Act],
    ) -> Vec<(Call, Verdict)> {
        let (policy, mut left) = (self.runtime.policies.of(run), run.allowance().calls);
        let (mut seen, is_untrusted) = (std::collections::HashSet::new(), run.is_untrusted(site));
        let rule = |act: &Act| {
            let mut call = self.call_of(act, doer, run.sandbox(site));
            let is_counted = doer.agent.is_some() || act.action != builtin::HOST_RUN;
            let left = left.get_mut(act.action).filter(|_| is_counted);
            let unknowable = (act.is_uncertain && policy.names(act.action)).then(|| {
                "the policy rules on paths, and this one cannot be known; write it out".to_owned()
            });
            let circumstances = Circumstances {
                principal: call.principal(&run.start.principal),
                workflow: &run.start.workflow,
                activity: &site.activity,
                out_of_scope: act
                    .objection
                    .as_ref()
                    .map(|objection| self.secrets.mask(&objection.reason).into_owned())
                    .or(unknowable),
                calls_left: left.map(|left| std::mem::replace(left, left.saturating_sub(1))),
                is_approved: run.is_approved(site, &call),
                is_untrusted,
            };
            let action = run.definition.project.inner_action(act.action);
            let Ok(admission) =
                troth_gate::admit(&policy, action, &mut call, &circumstances, |_| {
                    Ok::<_, Infallible>(true)
                });
            (call, admission.verdict())
        };
        let mut rulings: Vec<_> =
            acts.iter().filter(|act| seen.insert((act.action, &act.args))).map(rule).collect();
        let weight = |verdict: &Verdict| match verdict {
            Verdict::Allow => 0,
            Verdict::NeedsApproval => 1,
            Verdict::Deny(_) => 2,
        };
        let heaviest = rulings.iter().map(|(_, verdict)| weight(verdict)).max();
        rulings.retain(|(_, verdict)| Some(weight(verdict)) == heaviest);
        // Once is enough where all is well.
        let repeats = rulings.iter_mut().skip(1).filter(|(_, verdict)| *verdict == Verdict::Allow);
        repeats.filter_map(|(call, _)| call.inner.as_mut()).for_each(|inner| inner.line = None);
        rulings
    }

    pub(crate) fn record_rulings(
        &self,
        journal: &mut Journal,
        site: &Site,
        rulings: Vec<(Call, Verdict)>,
    ) -> Result<Ruled> {
        let mut ruled = Ruled::Allowed;
        for (call, verdict) in rulings {
            let action = EffectId::new(&journal.run().id, journal.run().length);
            let subject = call
                .args
                .get("command")
                .map(|command| format!("`{}`: ", value::clip(&value::text(command), 200)));
            self.record_ruling(journal, site.clone(), call, verdict)?;
            match journal.pending().last().map(|record| &record.event) {
                Some(Event::CallStarted { .. }) => {}
                Some(Event::CallDenied { reason, .. }) => {
                    return Ok(Ruled::Denied(format!(
                        "{}{reason} (action {action})",
                        subject.unwrap_or_default()
                    )));
                }
                _ => ruled = Ruled::Asked,
            }
        }
        Ok(ruled)
    }

    pub(super) fn record_ruling(
        &self,
        journal: &mut Journal,
        site: Site,
        call: Call,
        verdict: Verdict,
    ) -> Result<()> {
        let source = if call.agent.is_some() { Source::Agent } else { Source::Engine };
        let principal = call.principal(&journal.run().start.principal);
        journal.apply_as(
            source,
            principal,
            &Command::Call { site, call: Box::new(call), verdict },
            self.now(),
        )
    }

    fn call_of(&self, act: &Act, doer: Doer<'_>, sandbox: Option<&Sandbox>) -> Call {
        let mut args = act.args.clone();
        self.secrets.mask_map(&mut args);
        let remedy =
            act.objection.as_ref().and_then(|objection| objection.remedy.as_ref()).zip(sandbox);
        let is_whole_line =
            |line: &&str| act.args.get("command").is_some_and(|command| command == line.trim());
        let inner = Inner {
            tool: doer.tool.to_owned(),
            line: doer
                .line
                .filter(|line| !is_whole_line(line))
                .map(|line| value::clip(&self.secrets.mask(line), LONGEST_LINE).into_owned()),
            remedy: remedy.map(|((key, entry), sandbox)| {
                self.secrets.mask(&remedy_line(sandbox, key, entry)).into_owned()
            }),
        };
        Call {
            agent: doer.agent.map(str::to_owned),
            harness_id: doer.harness_id.map(str::to_owned),
            inner: Some(Box::new(inner)),
            ..Call::new(act.action.to_owned(), args)
        }
    }
}

fn remedy_line(sandbox: &Sandbox, key: &str, entry: &str) -> String {
    let entry = Value::from(entry);
    match sandbox.name.as_str() {
        Sandbox::WORKSPACE => {
            format!("sandboxes: {{ dev: {{ {key}: [{entry}] }} }}  # and use `sandbox: dev`")
        }
        name => format!("sandboxes: {{ {name}: {{ {key}: [{entry}] }} }}"),
    }
}

/// A way up from the working directory is kept.
fn relative(path: &Path) -> std::path::PathBuf {
    if path.components().any(|part| part == std::path::Component::ParentDir) {
        path.to_owned()
    } else {
        files::normalise(path)
    }
}
