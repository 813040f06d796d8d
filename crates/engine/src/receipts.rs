//! `troth receipt`, and `core.receipt`.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use serde_json::json;
use troth_analysis::Workflow;
use troth_load::snapshot::read_text;
use troth_machine::{Event, FailureKind, Outcome, Run, Sight};
use troth_plan::{EffectKind, RunId, Step};
use troth_receipt::{Audit, Fact, Refusal, Sandbox};
pub use troth_receipt::{Demands, Receipt, Signed, Verification, verify as verify_text};
use troth_sys::git::Git;

use crate::{
    Error, Home, Ledger, Result,
    audit::{self, Verdict},
};

pub fn create(ledger: &Ledger, id: &RunId) -> Result<Signed> {
    let refusal = |cause: String| Error::Denied(format!("run {id} gets no receipt: {cause}"));
    let run = ledger.run(id)?;
    let tree = match &run.last_sight {
        _ if !run.status().is_final() => return Err(refusal(format!("it is still {}", run.status()))),
        Some(Sight::Tree { id, .. }) => id.clone(),
        Some(Sight::Fault(cause)) => return Err(refusal(format!("its workspace had no git tree: {cause}"))),
        None => return Err(refusal("its last tree was not recorded, as it is for a workflow with a `workspace` or `requires`".to_owned())),
    };
    let report = audit::audit_run(ledger, id, &[])?;
    if report.verdict() != Verdict::Pass {
        return Err(refusal(format!(
            "its audit's verdict is `{}`; see `troth audit {id}`",
            report.verdict()
        )));
    }
    let mut conduct = Conduct::default();
    conduct.add(ledger, &run)?;
    let holds = |name: &&String| run.variables.get(*name) == Some(&true.into());
    let facts = run
        .provenance
        .variables
        .iter()
        .filter(|(name, label)| holds(name) && label.is_fact_of(&tree));
    let facts = facts.flat_map(|(name, label)| {
        label.grounds.iter().map(|ground| Fact {
            name: name.clone(),
            step: ground.step.clone(),
            by: ground.by.clone(),
        })
    });
    let fingerprint = run.definition.fingerprint();
    let receipt = Receipt {
        facts: facts.collect(),
        tree,
        run: id.clone(),
        status: run.status(),
        finished_at: run.updated_at,
        workflow: troth_receipt::Workflow {
            name: run.start.workflow.clone(),
            digest: run.start.digest.clone(),
            earlier: conduct.fingerprints.into_iter().filter(|each| *each != fingerprint).collect(),
            fingerprint,
        },
        policies: conduct.policies.into_iter().collect(),
        sandboxes: conduct.sandboxes,
        unsandboxed: conduct.unsandboxed.into_iter().collect(),
        refused: conduct
            .refused
            .into_iter()
            .map(|((step, capability), times)| Refusal { step, capability, times })
            .collect(),
        cost_usd: conduct.cost_usd,
        audit: Audit { verdict: report.verdict().to_string(), not_covered: report.not_covered() },
    };
    Ok(receipt.sign(&ledger.home.signing_key()?))
}

/// What a run did, with its children and the runs that it retries, whose work is in its tree too.
struct Conduct {
    seen: BTreeSet<RunId>,
    fingerprints: BTreeSet<troth_plan::Digest>,
    policies: BTreeSet<troth_plan::Digest>,
    sandboxes: Vec<Sandbox>,
    unsandboxed: BTreeSet<String>,
    refused: BTreeMap<(String, String), u64>,
    cost_usd: Option<f64>,
}

impl Default for Conduct {
    fn default() -> Self {
        let (seen, fingerprints, policies, sandboxes, unsandboxed, refused) = Default::default();
        Self { seen, fingerprints, policies, sandboxes, unsandboxed, refused, cost_usd: Some(0.0) }
    }
}

impl Conduct {
    fn add(&mut self, ledger: &Ledger, run: &Run) -> Result<()> {
        self.cost_usd =
            self.cost_usd.filter(|_| run.is_cost_known()).map(|sum| sum + run.used.cost_usd);
        self.fingerprints.insert(run.definition.fingerprint());
        self.add_calls(ledger, run)?;
        run.start.retry.iter().try_for_each(|retry| self.add(ledger, &ledger.run(&retry.of)?))
    }

    fn add_calls(&mut self, ledger: &Ledger, run: &Run) -> Result<()> {
        let (plan, project) = (&run.definition.plan, &run.definition.project);
        for record in ledger.stream(&run.id)? {
            let record = record?;
            let (Event::CallStarted { site, call } | Event::CallDenied { site, call, .. }) =
                &record.event
            else {
                continue;
            };
            self.policies.insert(call.ruling.digest.clone());
            let effect = plan
                .activities
                .get(&site.activity)
                .and_then(|activity| activity.step(&site.step))
                .and_then(Step::effect);
            match effect.filter(|effect| {
                matches!(effect.kind, EffectKind::Run { .. } | EffectKind::Agent(_))
            }) {
                _ if matches!(record.event, Event::CallDenied { .. }) => {
                    // An agent may call any name.
                    let is_known = project.capabilities.contains_key(&call.capability)
                        || project.inner_action(&call.capability).is_some();
                    let name = if is_known { &call.capability } else { "(unknown)" };
                    *self.refused.entry((site.path(), name.to_owned())).or_default() += 1;
                }
                Some(effect) if let Some(walls) = project.sandbox_of(plan, effect) => {
                    let network = walls.network.iter().map(ToString::to_string).collect();
                    let sandbox = Sandbox {
                        name: walls.name.clone(),
                        network,
                        protect: walls.protect.clone(),
                    };
                    self.sandboxes.extend((!self.sandboxes.contains(&sandbox)).then_some(sandbox));
                }
                Some(_) => _ = self.unsandboxed.insert(site.path()),
                None => {}
            }
        }
        for child in &run.children {
            if ledger.has(child)? && self.seen.insert(child.clone()) {
                self.add_calls(ledger, &ledger.run(child)?)?;
            }
        }
        Ok(())
    }
}

pub(crate) fn by_call(ledger: &Ledger, child: &RunId) -> Result<Outcome> {
    match create(ledger, child) {
        Ok(Signed { receipt, envelope, markdown }) => {
            Ok(json!({ "run": child, "tree": receipt.tree, "envelope": json!(envelope).to_string(), "markdown": markdown }).into())
        }
        Err(Error::Denied(reason)) => Ok(FailureKind::Inner.failure(reason).into()),
        Err(error) => Err(error),
    }
}

/// The tree of a commit of the repository around `folder`.
pub fn tree_of(folder: &Path, commit: &str) -> Result<String> {
    let git = Git::new(folder, []);
    let resolve = |name: &str| {
        git.run(&[
            "--no-replace-objects",
            "rev-parse",
            "--verify",
            "--quiet",
            "--end-of-options",
            name,
        ])
    };
    let tree = resolve(&format!("{commit}^{{commit}}"))
        .and_then(|commit| resolve(&format!("{commit}^{{tree}}")));
    tree.map_err(|_| Error::Usage(format!("`{commit}` names no commit in a repository here")))
}

/// `workflow` is a digest, or a workflow's file.
pub fn verify(
    home: &Home,
    file: &Path,
    commit: &str,
    key: Option<&Path>,
    workflow: Option<&str>,
    facts: &[String],
) -> Result<Verification> {
    let (text, (named, own)) = (read_text(file)?, home.trusted_keys(key)?);
    let tree = tree_of(".".as_ref(), commit)?;
    let workflow = match workflow {
        Some(file)
            if !file.trim_start_matches("sha256:").bytes().all(|byte| byte.is_ascii_hexdigit()) =>
        {
            Some(Workflow::open(file.as_ref())?.checked()?.definition().fingerprint().to_string())
        }
        digest => digest.map(str::to_owned),
    };
    Ok(troth_receipt::verify(
        &text,
        &Demands {
            signer: named.or(own).as_ref(),
            tree: &tree,
            workflow: workflow.as_deref(),
            facts,
        },
    ))
}
