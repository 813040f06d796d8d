//! One run of a lane: prepare, fetch, build, collect, tear down, and leave evidence whatever happened.

use std::{
    fs, io,
    path::Path,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use troth_gate::{
    Secrets,
    effect::{Captured, Printed, last_words},
};
use troth_plan::{digest::sha256, limits::LONGEST_DURATION, value};
use troth_seal::PrivateKey;
use troth_sys::{Bounds, Stop, files::Scratch};

use crate::{
    Declared, Evidence, Problem, Status,
    checkout::Tree,
    collect::Collector,
    declaration::Declaration,
    disk,
    evidence::{self, Identity, PhaseResult},
    guest::{self, Ending, Guest, Kind, Phase},
    validate::probe_pattern,
    workspace::Workspace,
};

const PROBE_TIMEOUT: u64 = 60;

pub struct Lane<'a> {
    pub id: &'a str,
    pub declared: &'a Declared,
    pub repository: &'a Path,
    pub guest: Kind,
    /// Holds the virtual machine's image.
    pub images: &'a Path,
    /// Neither of these exists yet.
    pub workspace: &'a Path,
    pub evidence_dir: &'a Path,
    pub secrets: &'a Secrets,
    pub bounds: &'a Bounds,
    pub key: &'a PrivateKey,
}

type Variables = Vec<(String, String)>;

/// How a lane ends early.
pub(crate) type Stopped = (Status, Vec<Problem>);

fn stopped(status: Status, id: &str, message: String) -> Stopped {
    (status, vec![Problem::new(id, message)])
}

fn host_fault(error: io::Error) -> Stopped {
    stopped(Status::Error, "host", error.to_string())
}

impl Lane<'_> {
    /// An error means that not even the evidence could be written.
    pub fn run(&self) -> io::Result<Evidence> {
        fs::create_dir_all(self.evidence_dir.parent().unwrap_or(self.evidence_dir))?;
        fs::create_dir(self.evidence_dir)?;
        let mut evidence = Evidence {
            schema: evidence::SCHEMA.to_owned(),
            declaration_sha256: self.declared.digest.clone(),
            commit: self.declared.commit().map(str::to_owned),
            lane: Identity {
                id: self.id.to_owned(),
                guest: self.guest.to_string(),
                image_sha256: None,
                engine: env!("CARGO_PKG_VERSION").to_owned(),
            },
            declaration: self.declared.value.clone(),
            started_at: Timestamp::now(),
            teardown: "absent".to_owned(),
            ..Evidence::default()
        };
        (evidence.status, evidence.problems) =
            self.attempt(&mut evidence).err().unwrap_or((Status::Succeeded, Vec::new()));
        if self.workspace.exists() {
            "failed".clone_into(&mut evidence.teardown);
        }
        evidence.finished_at = Timestamp::now();
        evidence.write(self.evidence_dir, self.key).map(|()| evidence)
    }

    /// Why a run would be refused. Only a toolchain's probes need a guest, and they leave their logs in `evidence_dir`.
    pub fn refusals(&self) -> Vec<Problem> {
        let rehearse = || {
            let (declaration, _, tree) = self.admit()?;
            if declaration.toolchain.is_empty() {
                return refuse_any(tree.export(None).map_err(host_fault)?);
            }
            let (_logs, mut evidence) =
                (Scratch::create(self.evidence_dir).map_err(host_fault)?, Evidence::default());
            let (guest, workspace) = self.furnish(&tree, &mut evidence)?;
            Phases {
                lane: self,
                guest: &*guest,
                workspace: &workspace,
                declaration: &declaration,
                evidence: &mut evidence,
            }
            .probe()
        };
        rehearse().err().map(|(_, problems)| problems).unwrap_or_default()
    }

    fn admit(&self) -> Result<(Declaration, Variables, Tree), Stopped> {
        let declaration = self
            .declared
            .valid()
            .ok_or_else(|| (Status::Refused, self.declared.problems.clone()))?;
        let (mut secrets, mut problems) = (Vec::new(), Vec::new());
        for name in &declaration.secrets {
            match self.secrets.value(name) {
                Ok(value) => secrets.push((name.clone(), value.to_owned())),
                Err(cause) => problems.push(Problem::new("secret-missing", cause)),
            }
        }
        let tree = Tree::read(self.repository, &declaration)
            .map_err(|more| (Status::Refused, [problems.clone(), more].concat()))?;
        refuse_any(problems).map(|()| (declaration, secrets, tree))
    }

    fn furnish(
        &self,
        tree: &Tree,
        evidence: &mut Evidence,
    ) -> Result<(Box<dyn Guest>, Workspace), Stopped> {
        let guest = guest::open(self.guest, self.images)
            .map_err(|cause| stopped(Status::Error, "guest", cause))?;
        evidence.lane.image_sha256 = guest.image_digest();
        let workspace = Workspace::create(self.workspace).map_err(host_fault)?;
        "removed".clone_into(&mut evidence.teardown);
        refuse_any(tree.export(Some(&workspace.checkout())).map_err(host_fault)?)
            .map(|()| (guest, workspace))
    }

    fn attempt(&self, evidence: &mut Evidence) -> Result<(), Stopped> {
        let (declaration, secrets, tree) = self.admit()?;
        let (guest, workspace) = self.furnish(&tree, evidence)?;
        let mut phases = Phases {
            lane: self,
            guest: &*guest,
            workspace: &workspace,
            declaration: &declaration,
            evidence,
        };
        phases.probe()?;
        if let Some(fetch) = declaration.fetch.as_ref().filter(|fetch| !fetch.steps.is_empty()) {
            phases.phase(
                "fetch",
                Phase { has_network: true, ..phases.plain(&fetch.steps, fetch.timeout_seconds) },
            )?;
        }
        let collector =
            Collector::before_build(&declaration, workspace.checkout()).map_err(host_fault)?;
        phases.phase(
            "build",
            Phase {
                secrets: &secrets,
                ..phases.plain(&declaration.build.steps, declaration.build.timeout_seconds)
            },
        )?;
        evidence.outputs =
            collector.collect(&self.evidence_dir.join(evidence::OUTPUTS)).map_err(host_fault)??;
        Ok(())
    }
}

fn refuse_any(problems: Vec<Problem>) -> Result<(), Stopped> {
    if problems.is_empty() { Ok(()) } else { Err((Status::Refused, problems)) }
}

struct Phases<'a> {
    lane: &'a Lane<'a>,
    guest: &'a dyn Guest,
    workspace: &'a Workspace,
    declaration: &'a Declaration,
    evidence: &'a mut Evidence,
}

impl<'a> Phases<'a> {
    /// With no network and no secrets.
    fn plain(&self, steps: &'a [Vec<String>], seconds: u64) -> Phase<'a> {
        let timeout = Duration::from_secs(seconds).min(LONGEST_DURATION);
        Phase {
            steps,
            declaration: self.declaration,
            secrets: &[],
            has_network: false,
            timeout,
            bounds: self.lane.bounds,
        }
    }

    fn probe(&mut self) -> Result<(), Stopped> {
        for tool in &self.declaration.toolchain {
            let probe = &tool.probe;
            let output = match self.phase(
                &format!("probe-{}", tool.name),
                self.plain(std::slice::from_ref(&probe.argv), PROBE_TIMEOUT),
            ) {
                Err((Status::Failed, _)) => String::new(),
                other => other?,
            };
            let found = probe_pattern(&probe.pattern).and_then(|pattern| {
                Some(pattern.captures(output.trim())?.get(1)?.as_str().to_owned())
            });
            if found.as_ref() != Some(&probe.expected) {
                let message = format!(
                    "`{}` must be {}, and its probe gave `{}`",
                    tool.name,
                    probe.expected,
                    value::clip(output.trim(), 200)
                );
                return Err(stopped(Status::Refused, "toolchain-contract", message));
            }
        }
        Ok(())
    }

    /// Gives the phase's output.
    fn phase(&mut self, name: &str, phase: Phase<'_>) -> Result<String, Stopped> {
        let Lane { secrets, evidence_dir, .. } = *self.lane;
        let (began, mut captured) = (Instant::now(), Captured::default());
        let full = Stop::default();
        let phase = Phase { bounds: &phase.bounds.with_stop(full.clone()), ..phase };
        let run = || self.guest.run(&phase, self.workspace, &mut captured);
        let (ending, overrun) =
            disk::within(&self.workspace.shared(), self.declaration.max_disk_bytes, &full, run);
        let ending = overrun.map_or(ending.map_err(host_fault)?, Ending::Capped);
        let Printed { text: mut output, is_cut, is_mended } = captured.printed(secrets);
        if is_mended {
            output.insert_str(0, "[bytes that are not UTF-8 are replaced with U+FFFD]\n");
        }
        let log = format!("{name}.log");
        fs::write(evidence_dir.join(&log), &output).map_err(host_fault)?;
        let (result, exit_code, stop) = match ending {
            Ending::Exited(0) => ("exited 0".to_owned(), Some(0), None),
            Ending::Exited(code) => (
                format!("exited {code}"),
                Some(code),
                Some((
                    Status::Failed,
                    format!("the {name} phase exited with code {code}{}", last_words(&output)),
                )),
            ),
            Ending::Timeout => (
                "timeout".to_owned(),
                None,
                Some((
                    Status::Timeout,
                    format!("the {name} phase ran past its {} seconds", phase.timeout.as_secs()),
                )),
            ),
            Ending::Capped(fault) => (
                "capped".to_owned(),
                None,
                Some((Status::Failed, format!("the {name} phase {fault}"))),
            ),
            Ending::Broken(cause) => ("error".to_owned(), None, Some((Status::Error, cause))),
        };
        let duration_ms = began.elapsed().as_millis() as u64;
        self.evidence.phases.push(PhaseResult {
            name: name.to_owned(),
            result,
            exit_code,
            duration_ms,
            log,
            log_sha256: sha256(&output),
            log_is_cut: is_cut,
        });
        match stop {
            Some((status, message)) => {
                Err(stopped(status, if status == Status::Error { "guest" } else { name }, message))
            }
            None => Ok(output),
        }
    }
}
